"""Classifies photos with a pretrained ResNet-18 under a float and an integer multiplier.

    python examples/resnet.py [PHOTO ...]

Needs timm, and scikit-image for the default photos.
"""

import sys

import skimage.data
import timm
import torch
from PIL import Image

import anymul.torch

device = "cuda" if anymul.cuda_device_count() and torch.cuda.is_available() else "cpu"
model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval().to(device)

samples = ["chelsea", "coffee", "rocket", "astronaut", "camera", "brick", "clock", "coins"]
photos: list[Image.Image] = [Image.open(path) for path in sys.argv[1:]] or [
    Image.fromarray(getattr(skimage.data, name)()) for name in samples
]
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
images = torch.stack([transform(photo.convert("RGB")) for photo in photos]).to(device)

describe = timm.data.ImageNetInfo().index_to_description
with torch.no_grad():
    expected = model(images)
    print("original:", "; ".join(describe(int(index)) for index in expected.argmax(1)))

    calibration = [images.flip(3)]  # a real study would take training images
    converted = anymul.torch.convert(model, "exact", calibration=calibration, fold_batch_norm=True)
    for multiplier in ["trunc:frac=8,cut=4", "trunc:bits=8,cut=0", "trunc:bits=8,cut=4"]:
        anymul.torch.set_multiplier(converted, multiplier)
        anymul.torch.correct_bias(converted, calibration)
        logits = converted(images)
        same = (logits.argmax(1) == expected.argmax(1)).sum()
        error = (logits - expected).norm() / expected.norm()
        print(f"{multiplier}: {same} of {len(images)} labels agree; logits differ by {error:.1%}")

print(anymul.torch.report(converted))
