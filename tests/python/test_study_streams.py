"""Data that is not kept in memory gives the same results, and is read as seldom as may be."""

import gc
import os

import numpy as np
import pytest
import study_subject as subject
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from anymul.study import Study, _evaluator

MULTIPLIERS = [f"trunc:bits=8,cut={cut}" for cut in (5, 7, 8, 10)]


@pytest.fixture
def study(tmp_path):
    """Makes studies that each have a store of their own."""
    made = []

    def make(data, model=subject.model, multipliers=MULTIPLIERS, **options):
        defaults = {"store": tmp_path / f"{len(made)}.sqlite", "device": "cpu", "batch_size": 48}
        made.append(Study(model, data, multipliers, progress=False, **defaults | options))
        return made[-1]

    yield make
    for one in made:
        one.close()


def first_output(outputs, targets):
    return outputs[:, 0]


def pixels(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 64 - 2


def noisy_pixels(image):
    return pixels(image) + torch.randn(3, 6, 6) + np.random.rand()  # noqa: NPY002


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for number in range(150):
        (root / str(number % 4)).mkdir(exist_ok=True)
        image = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8))
        image.save(root / f"{number % 4}/{number}.png")
    return root


def shuffled():
    return DataLoader(TensorDataset(*subject.data()), 7, shuffle=True)


def drawn():
    return (torch.randn(30, 3, 6, 6) for _ in range(5))


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (shuffled, {"limit": 100}),
        (drawn, {}),
        (subject.data, {"bias_correction": True, "metric": first_output}),
        (subject.data, {"x_formats": "uint8:per=tensor", "w_formats": "uint8"}),
    ],
)
def test_streamed_batches_score_as_kept_ones(study, caplog, data, options, device):
    kept, streamed = (study(data, keep_gib=g, device=device, **options) for g in (None, 0))
    assert streamed.sweep() == kept.sweep()
    assert streamed.sensitivity() == kept.sensitivity()
    assert not caplog.text


def test_a_folder_scores_alike_with_any_decoders_kept_or_not(study, folder, device):
    options = {"transform": noisy_pixels, "metric": first_output, "device": device}
    expected = study(folder, decoders=0, **options).sweep()
    assert study(folder, decoders=2, **options).sweep() == expected
    assert study(folder, decoders=2, keep_gib=0, **options).sweep() == expected


def test_images_are_decoded_in_other_processes(study, folder):
    def process_ids(image):
        return torch.full((3, 6, 6), float(os.getpid()))

    (inputs, *_) = study(folder, transform=process_ids, decoders=2, batch_size=250).calibration
    assert len(set(inputs.unique().tolist()) - {os.getpid()}) == 2


def test_a_workers_error_names_only_the_file(study, tmp_path):
    for number in range(40):
        Image.new("RGB", (6, 6)).save(tmp_path / f"{number}.png")
    (tmp_path / "cut.png").write_text("not an image")
    with pytest.raises(ValueError, match=r"^cannot read the image .*cut\.png"):
        study(tmp_path, transform=pixels, decoders=1)


class Counted:
    """Batches that count their readings."""

    def __init__(self):
        self.images, self.labels = subject.data()
        self.readings = 0

    def __iter__(self):
        self.readings += 1
        return zip(self.images.split(50), self.labels.split(50), strict=True)


@pytest.mark.parametrize(("keep_gib", "readings"), [(None, 0), (0, 2)])
def test_one_reading_of_each_split_serves_every_point(study, keep_gib, readings):
    one = study(data := Counted(), keep_gib=keep_gib)
    before = data.readings
    one.sweep()
    assert (one.evaluations, data.readings - before) == (12, readings)


def test_a_slow_pass_takes_fewer_points_so_that_a_kill_loses_little(study, monkeypatch):
    expected = study(subject.data).sweep()
    monkeypatch.setattr(_evaluator, "_SECONDS_PER_PASS", 0)
    monkeypatch.setattr(_evaluator, "_SCORING_PER_READING", 0)
    one = study(data := Counted(), keep_gib=0)
    before = data.readings
    assert one.sweep() == expected
    assert data.readings - before == 12


def test_a_design_that_fails_leaves_the_pass_to_the_others(study):
    def metric(outputs, targets):
        if len(outputs) == 8 and (outputs.argmax(1) == targets).double().mean() < 0.7:
            raise ValueError("too rough")  # In the last batch of a split.
        return outputs.argmax(1) == targets

    kept, streamed = (study(subject.data, metric=metric, keep_gib=g) for g in (None, 0))
    assert streamed.sweep() == kept.sweep()
    assert streamed.failures[MULTIPLIERS[-1]] == "too rough"
    assert MULTIPLIERS[0] not in streamed.failures


@pytest.mark.parametrize("change", ["pixel", "label", "fewer", "more"])
def test_data_that_changes_between_passes_stops_the_study(study, change):
    one = study(data := Counted(), keep_gib=0)
    if change == "pixel":
        data.images[-1, 0, 0, 0] += 1
    elif change == "label":
        data.labels[200] ^= 1
    else:
        rows = torch.arange(399 if change == "fewer" else 401) % 400
        data.images, data.labels = data.images[rows], data.labels[rows]
    with pytest.raises(ValueError, match="data has changed"):
        one.sweep()


def test_data_that_cannot_be_read_twice_is_kept(study, caplog):
    assert study(iter(Counted()), keep_gib=0).sweep() == study(subject.data).sweep()
    own = torch.Generator()
    loader = DataLoader(TensorDataset(*subject.data()), 50, shuffle=True, generator=own)
    assert study(loader, keep_gib=0).sweep()[0].overall.mean == 1
    assert "differs from one reading to the next" in caplog.text


def test_memory_stays_flat_at_ten_times_the_samples(study):
    def live_bytes():
        tensors = [each for each in gc.get_objects() if type(each) is torch.Tensor and each.is_cpu]
        storages = [t.untyped_storage() for t in tensors if t.shape[1:] == (width,)]
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    def peak(batches):
        seen = []

        def data():
            for number in range(batches):
                if number == batches - 1:
                    seen.append(live_bytes())
                yield torch.randn(20, width)

        options = {"keep_gib": 2**-11, "calibration": 10, "batch_size": 20}
        one = study(data, lambda: nn.Linear(width, 4), MULTIPLIERS[0], **options)
        assert one.sweep()[0].overall.samples == 20 * batches
        one.close()
        return max(seen)

    width = 2053
    few, many = peak(10), peak(100)
    assert 0 < many < 1.5 * few < 20 * 100 * width * 4 / 10
