"""Shows what a rough multiplier costs the Fashion-MNIST network, and what retraining wins back."""

import argparse

import torch
from network import accuracy, dataset, pretrained

import anymul.torch

BATCH = 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--multiplier", default="trunc:bits=8,cut=7")
    parser.add_argument("--gradient", default="straight_through")
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if anymul.cuda_device_count() and torch.cuda.is_available() else "cpu"
    images, labels = (tensor.to(device) for tensor in dataset("train"))
    test = [tensor.to(device) for tensor in dataset("test")]
    original = pretrained().to(device)
    print(f"exact arithmetic: {accuracy(original, *test):.2%}")

    model = anymul.torch.convert(
        original, arguments.multiplier, calibration=[images[:1000]], gradient=arguments.gradient
    )
    print(f"{arguments.multiplier}: {accuracy(model, *test):.2%}")

    model.train()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, arguments.steps)
    for chosen in torch.randint(len(images), (arguments.steps, BATCH), device=device):
        optimizer.zero_grad()
        logits = model(images[chosen])
        torch.nn.functional.cross_entropy(logits, labels[chosen], label_smoothing=0.05).backward()
        optimizer.step()
        schedule.step()
    print(f"after {arguments.steps} steps of retraining: {accuracy(model.eval(), *test):.2%}")


if __name__ == "__main__":
    main()
