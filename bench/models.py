"""Times whole converted networks beside plain PyTorch, in one run.

    python bench/models.py --multiplier mul8u_GS2.bin trunc:frac=8,cut=4 --train resnet50
    python bench/models.py --multiplier mul8u_GS2.bin --model resnet50 --fold --compile
    python bench/models.py --multiplier mul8u_GS2.bin --small

Weights and images are random. Each figure is the median of whole steps in eager mode, with every
layer included. The peers are:

    default  no setting changed: TF32 convolutions, fp32 matrix products, no autotuning
    fp16     the same in half precision, or under autocast in training
    tuned    TF32 in matrix products too, and cuDNN's autotuning
    fp32     TF32 off, and autotuning; only if --peer names it

A peer gets the better of NCHW and NHWC, except that fp16 and tuned take NHWC, as their users do.
Ratios are against the first peer. The converted network is in fp32, and what PyTorch computes for
it, such as its backward pass, has that peer's TF32 and autotuning.
--compile adds a row for it under torch.compile. The peers stay eager, and keep their batch norms.

--small times networks that wait for the host instead: ResNet-50 at batch 1, and inference and a
training step of CIFAR's ResNet-20 at batch 128. The peer is the default one. Each multiplier runs
with --format on both sides, and with calibrated ranges.
"""

import argparse
import copy
import gc
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product, starmap
from typing import NamedTuple, cast

import timm
import torch
from profiles import print_profile
from torch import Tensor, nn

import anymul
import anymul.torch

MODELS = ["resnet50", "mobilenetv2_100", "vit_base_patch16_224"]
LAYOUTS = {"nhwc": torch.channels_last, "nchw": torch.contiguous_format}


class Settings(NamedTuple):
    """The defaults are PyTorch's."""

    arithmetic: str = "TF32 convolutions"
    tf32_convolutions: bool = True
    tf32_matmuls: bool = False
    half: bool = False
    autotune: bool = False
    layouts: tuple[str, ...] = tuple(LAYOUTS)

    def apply(self) -> None:
        torch.backends.cudnn.benchmark = self.autotune
        torch.backends.cudnn.allow_tf32 = self.tf32_convolutions
        torch.backends.cuda.matmul.allow_tf32 = self.tf32_matmuls

    def describe(self, device: torch.device) -> str:
        if device.type != "cuda":
            return "fp16" if self.half else "fp32"
        return f"{self.arithmetic}, {'autotuned' if self.autotune else 'not autotuned'}"


PEERS = {
    "default": Settings(),
    "fp16": Settings("fp16", half=True, layouts=("nhwc",)),
    "tuned": Settings("TF32 throughout", tf32_matmuls=True, autotune=True, layouts=("nhwc",)),
    "fp32": Settings("TF32 off", tf32_convolutions=False, autotune=True),
}


class Result(NamedTuple):
    seconds: float
    peak_bytes: int
    layout: str = ""


def step_of(model: nn.Module, images: Tensor, *, train: bool, half: bool) -> Callable[[], object]:
    model.train(train)
    if not train:
        if half:
            model, images = model.half(), images.half()
        return torch.no_grad()(lambda: model(images))
    labels = torch.zeros(len(images), dtype=torch.int64, device=images.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6, momentum=0.9)
    scaler = torch.GradScaler(images.device.type, init_scale=1.0, enabled=half)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(images.device.type, torch.float16, enabled=half):
            loss = nn.functional.cross_entropy(model(images), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    return step


def bytes_outside_pytorch(device: torch.device) -> int:
    """Such as the library's own pool, which the statistics of PyTorch's allocator do not see."""
    free, total = torch.cuda.mem_get_info(device)
    return int(total - free - torch.cuda.memory_reserved(device))


def measure(step: Callable[[], object], device: torch.device, trials: int) -> Result:
    def timed() -> float:
        start = time.perf_counter()
        step()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    # The first step tunes cuDNN, or prepares the weights.
    if device.type != "cuda":
        timed()
        return Result(statistics.median(timed() for _ in range(trials)), 0)
    before = bytes_outside_pytorch(device)
    timed()
    torch.cuda.reset_peak_memory_stats(device)
    seconds = statistics.median(timed() for _ in range(trials))
    outside = bytes_outside_pytorch(device) - before
    return Result(seconds, torch.cuda.max_memory_allocated(device) + outside)


def with_fresh_plans(work: Callable[..., Result], *arguments: object) -> Result:
    """PyTorch keeps each thread's cuDNN plans, and uses them whether or not they were autotuned."""

    def in_one_thread() -> Result:
        with torch.autograd.set_multithreading_enabled(False):
            return work(*arguments)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(in_one_thread).result()


def compare(name: str, arguments: argparse.Namespace, *, train: bool) -> None:
    device = torch.device(arguments.device)
    torch.manual_seed(0)
    with device:
        original = timm.create_model(name)
        images = torch.randn(arguments.batch, *original.pretrained_cfg["input_size"])
    converted = anymul.torch.convert(
        original, "exact", calibration=images[:8], fold_batch_norm=arguments.fold
    )
    layers = anymul.torch.report(converted, images[:1]).layers
    products = len(images) * sum(layer.products for layer in layers)
    original, converted, images = original.cpu(), converted.cpu(), images.cpu()

    def run(model: nn.Module, settings: Settings, layout: str, mode: str = "peer") -> Result:
        gc.collect()
        settings.apply()
        model = copy.deepcopy(model).to(device)
        model.to(memory_format=LAYOUTS[layout])  # type: ignore[call-overload]
        if mode == "compiled":
            torch.compiler.reset()
            model = cast(nn.Module, torch.compile(model, fullgraph=True))
        step = step_of(
            model, images.to(device, memory_format=LAYOUTS[layout]), train=train, half=settings.half
        )
        result = measure(step, device, arguments.trials)._replace(layout=layout)
        if arguments.profile and mode != "peer":
            print_profile(step, device)
        return result

    results: list[Result] = []

    def show(label: str, result: Result) -> None:
        results.append(result)
        first, memory = results[0], ""
        if result.peak_bytes:
            memory = (
                f"{result.peak_bytes / 2**20:7.0f} MiB {result.peak_bytes / first.peak_bytes:5.2f}x"
            )
        print(
            f"  {label:50} {result.layout} {1000 * result.seconds:8.1f} ms "
            f"{result.seconds / first.seconds:5.2f}x "
            f"{len(images) / result.seconds:8.1f} images/s {memory}",
            flush=True,
        )

    work = "training step" if train else "inference"
    print(f"{name}, batch {len(images)}, {work}: {products:.3g} forward products")
    peers = {peer: PEERS[peer] for peer in arguments.peer}
    if arguments.no_autotune:
        peers = {peer: settings._replace(autotune=False) for peer, settings in peers.items()}
    for peer, settings in peers.items():
        best = min(with_fresh_plans(run, original, settings, layout) for layout in settings.layouts)
        show(f"PyTorch {peer} ({settings.describe(device)})", best)
    settings = peers[arguments.peer[0]]._replace(half=False)
    modes = ["eager", "compiled"] if arguments.compile else ["eager"]
    for multiplier in map(anymul.Multiplier, arguments.multiplier):
        anymul.torch.set_multiplier(converted, multiplier)
        for layout, mode in product(arguments.layout, modes):
            show(f"anymul {multiplier.name}, {mode}", run(converted, settings, layout, mode))


class CifarBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.norm1, self.norm2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.skip: nn.Module = nn.Identity()
        if stride > 1:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.skip = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm2(self.conv2(self.relu(self.norm1(self.conv1(x)))))
        out: Tensor = self.relu(y + self.skip(x))
        return out


def resnet20() -> nn.Module:
    widths = [16] * 4 + [32] * 3 + [64] * 3
    stem = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    return nn.Sequential(*stem, *starmap(CifarBlock, pairwise(widths)), *head)


def compare_small(
    name: str, original: nn.Module, images: Tensor, arguments: argparse.Namespace, *, train: bool
) -> None:
    device = torch.device(arguments.device)

    def run(model: nn.Module, layout: str, *, profile: bool = False) -> Result:
        model.to(device, memory_format=LAYOUTS[layout])  # type: ignore[call-overload]
        inputs = images.to(device, memory_format=LAYOUTS[layout])
        step = step_of(model, inputs, train=train, half=False)
        result = measure(step, device, 4 * arguments.trials)._replace(layout=layout)
        if profile:
            print_profile(step, device)
        return result

    print(f"{name}, batch {len(images)}, {'training step' if train else 'inference'}")
    peer = min(run(original, layout) for layout in LAYOUTS)
    print(f"  {'PyTorch default':50} {peer.layout} {1000 * peer.seconds:8.2f} ms", flush=True)
    converted = anymul.torch.convert(original, "exact", calibration=images[:8])
    settings = product(arguments.multiplier, [arguments.format, None], arguments.layout)
    for multiplier, format, layout in settings:
        anymul.torch.set_multiplier(converted, multiplier, x_format=format, w_format=format)
        label = f"anymul {anymul.Multiplier(multiplier).name}, {format or 'calibrated'}"
        seconds = run(converted, layout, profile=arguments.profile and bool(format)).seconds
        speed = f"{peer.seconds / seconds:.2f} of its speed"
        print(f"  {label:50} {layout} {1000 * seconds:8.2f} ms, {speed}", flush=True)


def small_networks(arguments: argparse.Namespace) -> None:
    torch.manual_seed(0)
    with torch.device(arguments.device):
        resnet50, photo = timm.create_model("resnet50"), torch.randn(1, 3, 224, 224)
        cifar, thumbnails = resnet20(), torch.randn(min(arguments.batch, 128), 3, 32, 32)
    compare_small("resnet50", resnet50, photo, arguments, train=False)
    for train in (False, True):
        compare_small("resnet20", cifar, thumbnails, arguments, train=train)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", nargs="+", default=MODELS, help="timm names")
    parser.add_argument("--multiplier", nargs="+", default=["trunc:bits=8,cut=6"])
    parser.add_argument("--layout", nargs="+", default=["nhwc"], choices=LAYOUTS, help="anymul's")
    parser.add_argument("--peer", nargs="+", default=["default", "fp16", "tuned"], choices=PEERS)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--train", nargs="*", metavar="MODEL", help="also time a training step, of these or all"
    )
    parser.add_argument("--no-autotune", action="store_true", help="no peer is autotuned")
    parser.add_argument("--fold", action="store_true", help="folds anymul's batch norms")
    parser.add_argument("--compile", action="store_true", help="also times anymul compiled")
    parser.add_argument("--small", action="store_true", help="networks that wait for the host")
    parser.add_argument("--format", default="uint8", help="with --small")
    parser.add_argument("--profile", action="store_true", help="anymul's top kernels and functions")
    arguments = parser.parse_args()
    trained = arguments.model if arguments.train == [] else arguments.train or []
    if unknown := set(trained) - set(arguments.model):
        parser.error(f"--train names {min(unknown)}, but --model does not")

    hardware = "CPU" if arguments.device == "cpu" else torch.cuda.get_device_name(arguments.device)
    print(f"{hardware}, PyTorch {torch.__version__}")
    if arguments.small:
        small_networks(arguments)
        return
    for name in arguments.model:
        compare(name, arguments, train=False)
        if name in trained:
            compare(name, arguments, train=True)


if __name__ == "__main__":
    main()
