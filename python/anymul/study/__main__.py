"""`python -m anymul.study`"""

from __future__ import annotations

import argparse
import shlex
import sqlite3
import sys
from pathlib import Path

from anymul.study import Study

_STAGES = "sweep", "sensitivity", "search"
_INTERRUPTED = 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m anymul.study",
        description="Finds out which arithmetic suits which layer. Run it again to resume.",
        epilog="FUNCTION is file.py:name or module:name.",
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument_group("input").add_argument
    add("--model", required=True, help="a timm or Hugging Face name, a folder, or a FUNCTION")
    add("--data", required=True, help="a folder of images, a text, or a FUNCTION of batches")
    add("--multipliers", required=True, nargs="+", metavar="M", help="strings, files or folders")
    add("--x-formats", nargs="+", metavar="F", help="of activations, such as int8 or mxfp4 (none)")
    add("--w-formats", nargs="+", metavar="F", help="of weights (none)")
    add("--accumulators", nargs="+", metavar="A", help="strings, files or folders (exact)")
    add("--costs", metavar="CSV", help="with the columns name, power_mw and maybe delay_ns")
    add("--clock-ns", type=float, metavar="T", help="one product's time (each circuit's delay)")
    add("--metric", metavar="FUNCTION", help="(outputs, targets) to a score per sample (top-1)")
    add("--transform", metavar="FUNCTION", help="a PIL image to a tensor (timm's for the model)")
    add("--context", type=int, metavar="N", help="tokens in each sample of a text (1024)")
    add("--limit", type=int, metavar="N", help="the most samples to use")

    add = parser.add_argument_group("method").add_argument
    add("--until", choices=_STAGES, default=None, help="the last stage (search, if it can run)")
    add("--tie", nargs="*", metavar="PATTERN", help="each pattern's layers make one choice")
    add("--budget", type=int, default=300, metavar="N", help="evaluations for the search (300)")
    add("--held-out", type=float, metavar="SHARE", help="kept from the search (0.5)")
    add("--calibration", type=int, metavar="N", help="samples that calibrate quantisation (256)")
    add("--percentile", type=float, metavar="P", help="calibrate to this percentile (min-max)")
    add("--fold-batch-norm", action="store_true", help="fold batch norms into convolutions")
    add("--bias-correction", action="store_true", help="take each layer's mean error out")
    add("--seed", type=int, metavar="N", help="for the split and the search (0)")

    add = parser.add_argument_group("running").add_argument
    add("--out", type=Path, default=Path("study"), metavar="FOLDER", help="for results (study)")
    add("--device", help="cpu or cuda (the GPU, if there is one)")
    add("--batch-size", type=int, metavar="N", help="samples at a time (250)")
    add("--keep-gib", type=float, metavar="G", help="data beyond this is streamed (1, or GPU / 3)")
    add("--decoders", type=int, metavar="N", help="processes that read images (one per core)")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster")
    add("--workers", type=int, metavar="N", help="Ray workers (one per GPU, or else per node)")
    add("--quiet", dest="progress", action="store_false", help="show no progress")
    return parser


def main(arguments: list[str] | None = None) -> int:
    parser, arguments = _parser(), sys.argv[1:] if arguments is None else arguments
    options = vars(parser.parse_args(arguments))
    out, until, budget = options.pop("out"), options.pop("until"), options.pop("budget")
    if budget < 1:
        parser.error("--budget must be positive")
    try:
        with Study(store=out / "study.sqlite", **options) as study:
            study.sweep()
            if until == "search" or (until is None and study.can_search):
                study.search(budget)
            elif until != "sweep":
                study.sensitivity()
            study.write(out, command=f"{parser.prog} {shlex.join(arguments)}")
            print(study.summary(), f"The report is {out / 'report.html'}", sep="\n")
    except (ImportError, OSError, TypeError, ValueError, sqlite3.Error) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. The same command resumes the study.", file=sys.stderr)
        return _INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(main())
