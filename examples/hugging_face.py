"""Runs an unmodified vision transformer and language model under float and integer multipliers.

    python examples/hugging_face.py [MULTIPLIER ...]

Needs transformers, and scikit-image for the photos. The text comes from Python's own manual.
"""

import sys
from collections.abc import Callable
from pydoc_data.topics import topics

import skimage.data
import torch
import transformers
from PIL import Image
from torch import Tensor, nn

import anymul.torch

DEVICE = "cuda" if anymul.cuda_device_count() and torch.cuda.is_available() else "cpu"
MULTIPLIERS = sys.argv[1:] or ["trunc:frac=8,cut=4", "trunc:bits=8,cut=0", "trunc:bits=8,cut=2"]


def compare(model: nn.Module, calibration: Tensor, score: Callable[[nn.Module], str]) -> None:
    print(f"{type(model).__name__}: {score(model)}")
    converted = anymul.torch.convert(model, "exact", calibration=[calibration])
    for multiplier in MULTIPLIERS:
        anymul.torch.set_multiplier(converted, multiplier)
        anymul.torch.correct_bias(converted, [calibration])
        print(f"  {multiplier}: {score(converted)}", flush=True)
    report = anymul.torch.report(converted)
    print(f"  {len(report.layers)} layers, of which {len(report.exact)} stayed exact")


def classify_photos(name: str) -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained(name).to(DEVICE)
    samples = ["chelsea", "coffee", "rocket", "astronaut", "camera", "brick", "clock", "coins"]
    photos = [Image.fromarray(getattr(skimage.data, sample)()).convert("RGB") for sample in samples]
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    images = processor(photos, return_tensors="pt").pixel_values.to(DEVICE)
    expected = model(images).logits

    def agreement(candidate: nn.Module) -> str:
        logits = candidate(images).logits
        same = (logits.argmax(1) == expected.argmax(1)).sum()
        error = (logits - expected).norm() / expected.norm()
        return f"{same} of {len(images)} labels agree; logits differ by {error:.1%}"

    compare(model, images.flip(3), agreement)


def predict_text(name: str) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name).to(DEVICE)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = " ".join(topics["objects"].split())
    tokens = tokenizer(text, return_tensors="pt", truncation=True, max_length=768).input_ids
    calibration, test = tokens.to(DEVICE).chunk(2, dim=1)
    compare(model, calibration, lambda m: f"perplexity {m(test, labels=test).loss.exp():.1f}")


with torch.no_grad():
    classify_photos("google/vit-base-patch16-224")
    predict_text("distilbert/distilgpt2")
