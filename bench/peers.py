"""Times anymul and PyTorch on the same tensors, and writes the tables and a chart.

python bench/peers.py results.json --run gpu --shapes deepbench_conv.csv   # or single sections
python bench/peers.py results.json --chart peers.svg                       # from the file alone
"""

import argparse
import re
import sys
import time
from pathlib import Path

import peers_report
import results
import torch
from contests import ARITHMETIC, CPU_SECTIONS, GPU_SECTIONS, LAYOUTS, Contests

import anymul


def describe_setup(device: str) -> str:
    if device == "cuda":
        hardware = f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}"
        settings = "autotuned, replayed from CUDA graphs, with TF32 only in rows of that type"
    else:
        name = re.findall(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[0] or "CPU"
        hardware = f"{name}, threads: {torch.get_num_threads()}"
        settings = "in eager mode"
    return f"{hardware}, PyTorch {torch.__version__} {settings}"


def measure(name: str, options: argparse.Namespace) -> None:
    device = "cuda" if name in GPU_SECTIONS else "cpu"
    start = time.perf_counter()
    rows = list((GPU_SECTIONS | CPU_SECTIONS)[name](Contests(options, device)))
    results.store(options.file, name, {"setup": describe_setup(device), "rows": rows})
    print(f"{name}: {len(rows)} rows in {time.perf_counter() - start:.1f} s", file=sys.stderr)


def main() -> None:
    groups = {"gpu": list(GPU_SECTIONS), "cpu": list(CPU_SECTIONS)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path, help="the JSON file of results")
    parser.add_argument(
        "--run", nargs="+", default=[], choices=[*groups, *GPU_SECTIONS, *CPU_SECTIONS]
    )
    parser.add_argument("--layouts", nargs="+", default=list(LAYOUTS), choices=list(LAYOUTS))
    parser.add_argument("--shapes", type=Path, help="a CSV file of layers, such as DeepBench's")
    parser.add_argument("--shapes-kind", default="fp16", choices=sorted({*ARITHMETIC} - {"int8"}))
    parser.add_argument("--every", type=int, default=1, help="take every Nth of the shapes")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--trials", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="an .svg or .png file to draw")
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    anymul.set_num_threads(options.threads)
    for word in options.run:
        for name in groups.get(word, [word]):
            measure(name, options)

    sections = results.load(options.file)
    print(peers_report.markdown(sections), end="")
    if options.chart:
        peers_report.draw_chart(sections, options.chart)
    if not all(row["agrees"] for section in sections.values() for row in section["rows"]):
        raise SystemExit("some results disagree with the peer's")


if __name__ == "__main__":
    main()
