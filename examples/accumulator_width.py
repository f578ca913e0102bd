"""Plots a language model's perplexity against the width of its accumulators, in W8A8.

    python examples/accumulator_width.py book.txt --bits 16 18 20

Needs transformers and matplotlib. Without a file, the text comes from Python's own manual.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers
from matplotlib.figure import Figure

import anymul.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", nargs="?", type=Path)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--tokens", type=int, default=128, help="how many to score at most")
parser.add_argument("--bits", type=int, nargs="+", default=[16, 17, 18, 19, 20, 21, 22])
parser.add_argument("--plot", type=Path, default="accumulator_width.png")
arguments = parser.parse_args()

device = "cuda" if anymul.cuda_device_count() and torch.cuda.is_available() else "cpu"
text = arguments.text.read_text("utf-8") if arguments.text else " ".join(topics["objects"].split())
tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
tokens = tokenizer(text, return_tensors="pt").input_ids[:, : arguments.tokens].to(device)
if tokens.size(1) < 2:
    parser.error("the text must hold at least two tokens")
model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
anymul.torch.convert(model.to(device), "exact", x_format="int8", w_format="int8", inplace=True)


@torch.no_grad()
def perplexity(accumulator: str) -> float:
    anymul.torch.set_multiplier(model, "exact", accumulator=accumulator)
    score = float(model(tokens, labels=tokens).loss.exp())
    print(f"{accumulator}: {score:.2f}", flush=True)
    return score


axes = (figure := Figure(layout="constrained")).subplots()
axes.axhline(perplexity("exact"), color="grey", linestyle=":", label="exact sums")
for kind in ("saturate", "wrap"):
    scores = [perplexity(f"{kind}:bits={bits}") for bits in arguments.bits]
    axes.semilogy(arguments.bits, scores, marker="o", label=kind)
axes.set(xlabel="bits of the accumulator", xticks=arguments.bits, ylabel="perplexity")
axes.set_title(f"{arguments.model}, W8A8, {tokens.size(1)} tokens")
axes.legend()
figure.savefig(arguments.plot)
