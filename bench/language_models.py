"""Times a language model of Llama-3-8B's shape in bf16, with random weights, in eager mode.

    python bench/language_models.py --table mul8u_GS2.bin

Every product takes the multiplier, those of attention and of the last layer too. The rows are:

    prefill   2,048 tokens under the table, with uint8 on both sides
    generate  greedy decoding under the table, against the unconverted model
    mitchell  2,048 tokens under mitchell:bits=8, and the time to change to it
    lmul      2,048 tokens under lmul:frac=4,carry, with e4m3 on both sides
    long      one sequence of 32,768 tokens under the table, timed once
    frozen    2,048 tokens under the table after freeze

Memory is all that the GPU holds after the row: what PyTorch has reserved, the library's own pool
and the CUDA context.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from profiles import print_profile

import anymul.torch

ROWS = ["prefill", "generate", "mitchell", "lmul", "long", "frozen"]
LLAMA_3_8B = {
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
TINY = dict(zip(LLAMA_3_8B, (256, 128, 256, 2, 4, 2), strict=True))
PROMPT_TOKENS = 128


class Benchmark:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.device = arguments, torch.device(arguments.device)
        self.short, self.long = (64, 512) if arguments.tiny else (2048, 32_768)
        sizes = TINY if arguments.tiny else LLAMA_3_8B
        config = transformers.LlamaConfig(**sizes, max_position_embeddings=self.long)
        torch.manual_seed(0)
        with self.device:
            self.tokens = torch.randint(config.vocab_size, (1, self.long))
            self.model: Any = transformers.AutoModelForCausalLM.from_config(
                config, dtype=torch.bfloat16, attn_implementation="sdpa"
            ).eval()

    def seconds(self, work: Callable[[], object]) -> float:
        self._wait()
        start = time.perf_counter()
        work()
        self._wait()
        return time.perf_counter() - start

    def _wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def _memory(self) -> str:
        if self.device.type != "cuda":
            return ""
        free, total = torch.cuda.mem_get_info(self.device)
        peak = torch.cuda.max_memory_allocated(self.device)
        return f"  {(total - free) / 2**30:5.1f} GiB, of which tensors {peak / 2**30:.1f} at most"

    def prefill(self, label: str, tokens: int, trials: int) -> None:
        """With no trials, the first call counts."""

        def step() -> None:
            self.model(self.tokens[:, :tokens], use_cache=False)

        if self.device.type == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self.device)
        first = self.seconds(step)
        seconds = statistics.median([self.seconds(step) for _ in range(trials)] or [first])
        print(
            f"{label:36} {tokens:6} tokens {tokens / seconds:8.0f} tokens/s"
            f"  (first call {first:.2f} s){self._memory()}",
            flush=True,
        )
        if self.arguments.profile and trials and label != "PyTorch":
            print_profile(step, self.device)

    def generate(self, label: str, baseline: float | None = None) -> float:
        """Tokens a second, without the time for the prompt and the first token."""
        prompt = self.tokens[:, :PROMPT_TOKENS]

        def run(count: int) -> Callable[[], object]:
            lengths = {"min_new_tokens": count, "max_new_tokens": count}
            return lambda: self.model.generate(prompt, do_sample=False, pad_token_id=0, **lengths)

        count: int = self.arguments.new_tokens
        run(3)()
        speed = count / (self.seconds(run(1 + count)) - self.seconds(run(1)))
        ratio = "" if baseline is None else f"  {speed / baseline:.2f}x"
        print(f"{label:36}    generating {speed:8.1f} tokens/s{ratio}", flush=True)
        if self.arguments.profile and baseline is not None:
            cache = self.model(prompt, use_cache=True).past_key_values
            print_profile(lambda: self.model(prompt[:, :1], past_key_values=cache), self.device)
        return speed

    def use(self, multiplier: str, format: str = "uint8") -> None:
        anymul.torch.set_multiplier(self.model, multiplier, x_format=format, w_format=format)

    def run(self) -> None:
        rows, table, trials = self.arguments.rows, self.arguments.table, self.arguments.trials
        name = f"uint8, {anymul.Multiplier(table).name}"
        self.prefill("PyTorch", self.short, trials)
        baseline = self.generate("PyTorch") if "generate" in rows else None
        anymul.torch.convert(self.model, table, x_format="uint8", w_format="uint8", inplace=True)
        if "prefill" in rows:
            self.prefill(name, self.short, trials)
        if "generate" in rows:
            self.generate(name, baseline)
        if "mitchell" in rows:
            seconds = self.seconds(lambda: self.use("mitchell:bits=8"))
            print(f"changing the multiplier takes {seconds:.3f} s")
            self.prefill("uint8, mitchell:bits=8", self.short, 1)
        if "lmul" in rows:
            self.use("lmul:frac=4,carry", "e4m3")
            self.prefill("e4m3, lmul:frac=4,carry", self.short, 1)
        self.use(table)
        if "frozen" in rows:
            anymul.torch.freeze(self.model)
            self.prefill(f"{name}, frozen", self.short, 1)
        if "long" in rows:
            self.prefill(name, self.long, 0)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--table", default="trunc:bits=8,cut=6", help="an unsigned multiplier")
    parser.add_argument("--rows", nargs="+", default=ROWS, choices=ROWS)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--new-tokens", type=int, default=24)
    parser.add_argument("--tiny", action="store_true", help="a small model and short sequences")
    parser.add_argument("--profile", action="store_true", help="top kernels and host functions")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    hardware = "CPU" if arguments.device == "cpu" else torch.cuda.get_device_name(arguments.device)
    print(f"{hardware}, PyTorch {torch.__version__}, transformers {transformers.__version__}")
    with torch.no_grad():
        Benchmark(arguments).run()


if __name__ == "__main__":
    main()
