"""Labels, loaders and images as people have them."""

import struct
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torch import nn

from anymul import Multiplier
from anymul.study import Study

EXACT = "trunc:bits=8,cut=0"
LABELS = torch.arange(12) % 3
ONE_HOT = torch.eye(3)[LABELS]


@pytest.fixture
def sweep(tmp_path):
    """The float model's mean score, and that with exact 8-bit products."""

    def run(model, data, **options):
        store = tmp_path / "study.sqlite"
        with Study(model, data, EXACT, store=store, device="cpu", progress=False, **options) as one:
            return tuple(point.overall.mean for point in one.sweep()[:2])

    return run


def identity(inputs=3, outputs=3):
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.eye_(layer.weight)
    return layer


def matches(outputs, targets):
    return outputs.argmax(1) == targets


@pytest.mark.parametrize(
    "labels", [LABELS[:, None], LABELS.float(), LABELS.byte(), LABELS.numpy().astype(np.uint16)]
)
def test_class_numbers_of_any_type(sweep, labels):
    assert sweep(identity(), (ONE_HOT, labels)) == (1, 1)


def test_half_precision_labels_do_not_round_the_prediction(sweep):
    model = nn.Linear(3, 300)
    model.bias.data[257] = 100
    assert sweep(model, (ONE_HOT, torch.full((12,), 256, dtype=torch.bfloat16))) == (0, 0)


@pytest.mark.parametrize("label", [3, -1, -100, 0.5, float("nan")])
def test_one_label_that_is_no_class_is_refused(sweep, label):
    labels = torch.cat([LABELS[:-1], torch.tensor([label])])
    with pytest.raises(ValueError, match=f"0 to 2, but 1 of the 12 labels are not.* {label}:"):
        sweep(identity(), (ONE_HOT, labels))


def test_a_metric_gets_labels_that_are_no_class_with_a_warning(sweep, caplog):
    assert sweep(identity(), (ONE_HOT, LABELS.where(LABELS > 0, -100)), metric=matches)[0] == 2 / 3
    assert "such as -100" in caplog.text


@pytest.mark.parametrize(
    ("model", "data", "cause"),
    [
        (identity(), (ONE_HOT, ONE_HOT), "one class number per sample"),
        (identity(3, 1), ONE_HOT, "two or more scores"),
        (identity(3, 1), (ONE_HOT, LABELS % 2), "two or more scores"),
        (nn.Sequential(identity(), nn.Threshold(0.5, torch.nan)), ONE_HOT, "NaN"),
        (identity(), [(ONE_HOT, LABELS), ONE_HOT], "others have none"),
    ],
)
def test_what_top_1_cannot_score_is_refused(sweep, model, data, cause):
    with pytest.raises(ValueError, match=cause):
        sweep(model, data)


def test_one_row_for_a_whole_batch_is_not_broadcast(sweep):
    model = identity()
    model.register_forward_hook(lambda _, x, y: y.mean(0, keepdim=True))
    with pytest.raises(ValueError, match="per sample"):
        sweep(model, (ONE_HOT, LABELS))


def test_nan_is_a_miss(sweep):
    model = nn.Sequential(identity(), nn.Threshold(0.5, torch.nan))
    assert sweep(model, (ONE_HOT, LABELS)) == (0, 0)


def test_a_loader_that_refills_one_buffer(sweep):
    def batches():
        buffer = np.empty((3, 3), np.float32)
        for label in range(3):
            buffer[:] = np.eye(3)[label]
            yield buffer, torch.full((3,), label)

    assert sweep(identity(), batches) == (1, 1)


def test_a_model_and_a_metric_that_write_to_their_arguments(sweep):
    model = identity()
    model.register_forward_pre_hook(lambda _, x: x[0].neg_())

    def counted_from_one(outputs, targets):
        return matches(outputs, targets.sub_(1))

    assert sweep(model, (-ONE_HOT, LABELS + 1), metric=counted_from_one) == (1, 1)


class Routed(nn.Module):
    """Each class has its own expert, which is called only if it has samples."""

    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(identity() for _ in range(3))

    def forward(self, x):
        route, y = x.argmax(1), torch.empty_like(x)
        for index in route.unique().tolist():
            y[route == index] = self.experts[index](x[route == index])
        return y


def test_layers_that_the_first_sample_misses_take_the_multiplier(tmp_path):
    zero = Multiplier.from_table(np.zeros((256, 256), np.uint16))
    labels = torch.arange(600) % 3

    def is_approximate(outputs, targets):
        return outputs.amax(1) < 0.5

    options = {"store": tmp_path / "study.sqlite", "metric": is_approximate, "progress": False}
    with Study(Routed, (torch.eye(3)[labels], labels), zero, **options) as one:
        assert one.layers == {f"experts.{index}": 3 for index in range(3)}
        assert [point.overall.mean for point in one.sweep()] == [0, 0, 1]


def test_a_transform_that_is_not_used_is_reported(sweep, caplog):
    sweep(identity(), (ONE_HOT, LABELS), transform=torch.neg)
    assert "transform is not used" in caplog.text


def mean_color(image):
    return torch.tensor(np.array(image)).float().mean((0, 1))


def color_folders(root, names):
    for name, color in zip(names, ["red", "lime", "blue"], strict=False):
        (root / name).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 5), color).save(root / name / f"{color}.JPG")
        Image.new("RGBA", (4, 7), color).save(root / name / f"{color}.png")
        (root / name / f"._{color}.png").write_text("not an image")
    return root


def brightest_channel():
    layer = nn.Conv2d(3, 3, 1, bias=False)
    nn.init.dirac_(layer.weight)
    return nn.Sequential(layer, nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.mark.parametrize("classes", ["abc", "012", ["", "", ""]])
def test_an_image_folder(tmp_path, classes):
    folder = color_folders(tmp_path / "images", classes)
    options = {"store": tmp_path / "study.sqlite", "device": "cpu", "progress": False}
    with Study(brightest_channel, folder, "trunc:bits=8,cut=2", **options) as one:
        assert {(point.overall.mean, point.overall.samples) for point in one.sweep()} == {(1, 6)}
        assert ("accuracy" if classes[0] else "agreement") in one.summary()
    (folder / classes[0] / "cut.png").write_text("not an image")
    with pytest.raises(ValueError, match=r"cut\.png"):
        Study(brightest_channel, folder, EXACT, **options)


def test_folders_for_some_of_the_classes_are_not_numbered_in_order(sweep, tmp_path, caplog):
    folder = color_folders(tmp_path / "images", "ac")
    with pytest.raises(ValueError, match="3 classes, but the images have 2"):
        sweep(identity(), folder, transform=mean_color)
    assert sweep(identity(), folder, transform=mean_color, metric=matches) == (1, 1)
    assert "3 classes, but the images have 2" in caplog.text


def test_some_synsets_and_a_model_that_does_not_state_its_classes(sweep, tmp_path):
    folder = color_folders(tmp_path / "images", ["n01440764", "n02102040"])
    model = identity(3, 1000)
    model.weight.data[[1, 217]] = model.weight.data[[217, 1]]  # The second is a springer spaniel.
    assert sweep(model, folder, transform=mean_color) == (1, 1)


def test_folders_numbered_from_one_are_refused_whichever_images_are_drawn(sweep, tmp_path):
    folder = color_folders(tmp_path / "images", "123")
    for seed in range(8):
        with pytest.raises(ValueError, match="0 to 2, but a folder is named 3"):
            sweep(identity(), folder, transform=mean_color, limit=4, seed=seed)


@pytest.fixture
def pixels(sweep, tmp_path):
    """What the transform gets of an image."""

    def read(image, suffix, **options):
        (tmp_path / "images").mkdir()
        for index in range(4):
            image.save(tmp_path / f"images/{index}.{suffix}", **options)
        seen = []

        def transform(image):
            seen.append(np.array(image).tolist())
            return mean_color(image)

        sweep(identity(), tmp_path / "images", transform=transform)
        return seen[0]

    return read


def greys(*rows):
    return [[[value] * 3 for value in row] for row in rows]


@pytest.mark.parametrize(
    ("dtype", "suffix"), [("<u2", "png"), ("<u2", "tif"), (">u2", "tif"), ("<u2", "pgm")]
)
def test_16_bits_are_scaled(pixels, caplog, dtype, suffix):
    image = Image.fromarray(np.array([[0, 200, 32896, 65535]], dtype))
    assert pixels(image, suffix) == greys([0, 1, 128, 255])
    assert not caplog.text


def test_12_bits_in_a_file_of_16_are_reported(pixels, caplog):
    assert pixels(Image.fromarray(np.uint16([[0, 4095]])), "png") == greys([0, 16])
    assert "nearly black" in caplog.text


def test_a_tiff_of_12_bits_is_scaled_from_its_own_white(pixels):
    # Pillow writes no such file. The tags: width, height, bits, black at 0, and the strip's place.
    tags = {256: 2, 257: 1, 258: 12, 262: 1, 273: 8, 279: 3}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    header = struct.pack("<2sHI", b"II", 42, 12)
    content = header + bytes.fromhex("800fff00") + struct.pack("<H", len(tags)) + entries + bytes(4)
    image = SimpleNamespace(save=lambda path: path.write_bytes(content))
    assert pixels(image, "tif") == greys([128, 255])


def test_16_bits_with_white_at_zero(pixels):
    image = Image.fromarray(np.uint16([[0, 65535]]))
    tags = {ExifTags.Base.PhotometricInterpretation: 0}
    assert pixels(image, "tif", tiffinfo=tags) == greys([255, 0])


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_bytes_in_32_bits_are_kept(pixels, dtype):
    assert pixels(Image.fromarray(np.array([[0, 9, 255]], dtype)), "tif") == greys([0, 9, 255])


@pytest.mark.parametrize(
    "values", [np.float32([0, 0.7]), np.float32([0, 1]), np.int32([0, 4000]), np.int32([-5, 9])]
)
def test_32_bits_of_unknown_range_are_refused(pixels, values):
    with pytest.raises(ValueError, match=r"\.tif: its values run from"):
        pixels(Image.fromarray(values[None]), "tif")


@pytest.mark.parametrize(("mode", "suffix"), [("P", "png"), ("CMYK", "tif"), ("RGBA", "png")])
def test_colours_survive_their_mode(pixels, caplog, mode, suffix):
    image = Image.new("RGB", (1, 1), (255, 102, 0)).convert(mode)
    assert pixels(image, suffix) == [[[255, 102, 0]]]
    assert "transparent" not in caplog.text


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (Image.new("LA", (1, 1), (51, 0)), {}),
        (Image.new("P", (1, 1), (51, 51, 51)), {"transparency": 0}),
    ],
)
def test_transparent_pixels_are_reported(pixels, caplog, image, options):
    assert pixels(image, "png", **options) == greys([51])
    assert "transparent pixels of 4 images" in caplog.text


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("values", [np.uint8([[0, 255]]), np.uint16([[0, 65535]])])
def test_an_image_is_turned_upright(pixels, values, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # A quarter turn clockwise.
    assert pixels(Image.fromarray(values), suffix, exif=exif) == greys([0], [255])
