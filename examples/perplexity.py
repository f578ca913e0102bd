"""Scores a text with an unmodified language model, under formats and multipliers.

    python examples/perplexity.py book.txt --setting int8 int4:group=32 exact

Needs transformers. Without a file, the text comes from Python's own manual.
"""

import argparse
import math
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers

import anymul.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", nargs="?", type=Path)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--tokens", type=int, default=1024, help="how many to score at most")
parser.add_argument("--context", type=int, default=1024, help="tokens in each window")
parser.add_argument(
    "--setting", nargs=3, action="append", metavar=("X_FORMAT", "W_FORMAT", "MULTIPLIER")
)
arguments = parser.parse_args()

device = "cuda" if anymul.cuda_device_count() and torch.cuda.is_available() else "cpu"
text = arguments.text.read_text("utf-8") if arguments.text else " ".join(topics["objects"].split())
tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
tokens = tokenizer(text, return_tensors="pt").input_ids[:, : arguments.tokens].to(device)
windows = [window for window in tokens.split(arguments.context, 1) if window.size(1) > 1]
if not windows:
    parser.error("a window must hold at least two tokens")
model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)


@torch.no_grad()
def perplexity() -> float:
    total = sum(model(window, labels=window).loss * (window.size(1) - 1) for window in windows)
    return math.exp(total / sum(window.size(1) - 1 for window in windows))


model.to(device)
print(f"{tokens.size(1)} tokens\nfloats: {perplexity():.2f}")
anymul.torch.convert(model, "exact", inplace=True)
for x, w, multiplier in arguments.setting or [("int8", "int8", "exact")]:
    anymul.torch.set_multiplier(model, multiplier, x_format=x, w_format=w)
    print(f"{x} by {w}, {multiplier}: {perplexity():.2f}", flush=True)
