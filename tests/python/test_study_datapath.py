"""Studies over formats and accumulators: their designs, costs, sizes, ties and exports."""

import csv
import math

import numpy as np
import pytest
import study_subject as subject
import torch
from torch import nn

import anymul
from anymul import Accumulator, Multiplier
from anymul.study import Study, read_datapaths, read_mappings
from anymul.study._points import pareto_front
from anymul.study._ties import across_blocks, tied
from anymul.torch import convert

SIGNED = "trunc:bits=8,cut=2,signed"
FLOAT = "lmul:frac=4,carry"
PRODUCTS = 8 * 27 * 16 + 8 * 72 * 4 + 128


@pytest.fixture
def study(tmp_path):
    """Makes studies that share one store."""
    made = []

    def make(multipliers, model=subject.model, data=subject.data, costs=None, **options):
        if costs is not None:
            with (tmp_path / "costs.csv").open("w") as file:
                csv.writer(file).writerows([("name", "power_mw", "delay_ns"), *costs])
            options["costs"] = tmp_path / "costs.csv"
        defaults = {"store": tmp_path / "study.sqlite", "device": "cpu", "progress": False}
        made.append(Study(model, data, multipliers, **defaults | options))
        return made[-1]

    yield make
    for one in made:
        one.close()


def margin(outputs, targets):
    """A metric that shows any change of the arithmetic."""
    return outputs.gather(1, targets[:, None])[:, 0]


def test_the_sweep_takes_the_combinations_that_have_a_meaning(study):
    formats = ["int8", "e4m3"]
    sums = ["exact", "wrap:bits=16", "fp16"]
    one = study([SIGNED, FLOAT], x_formats=formats, w_formats=formats, accumulators=sums, limit=8)
    assert [point.name for point in one.sweep()] == [
        "float",
        "exact int8 x int8",
        "exact e4m3 x e4m3",
        f"int8 x int8 / {SIGNED}",
        f"int8 x int8 / {SIGNED} / wrap:bits=16",
        f"e4m3 x e4m3 / {FLOAT}",
        f"e4m3 x e4m3 / {FLOAT} / fp16",
    ]
    assert not one.failures
    assert f"no meaning: {2 * 2 * 2 * 3 - 4}." in one.summary()


def test_an_input_that_fits_no_design_is_named(study):
    one = study(
        [SIGNED, FLOAT],
        x_formats="int8:group=4",
        w_formats=["int8", "int4:group=6"],
        accumulators=["exact", "h100", "missing.adder"],
    )
    assert set(one.failures) == {
        FLOAT,
        "w format int4:group=6",
        "accumulator h100",
        "missing.adder",
    }
    assert "divide" in one.failures["w format int4:group=6"]
    with pytest.raises(ValueError, match="fits its formats"):
        study(FLOAT, x_formats="int8", w_formats="int8")
    with pytest.raises(ValueError, match="int99"):
        study(SIGNED, x_formats="int99")


def test_float_ports_run_under_their_formats(study):
    ports = Multiplier.from_function(lambda x, w: 0 * x, ports=("e2m1", "e2m1", "bf16"))
    one = study({"zero": ports}, x_formats=["none", "mxfp4"], w_formats="mxfp4", limit=40)
    *_, exact, zero = one.sweep()
    assert zero.name == "mxfp4 x mxfp4 / zero"
    assert zero.overall.mean < 0.5 < exact.overall.mean


def test_each_point_has_the_scores_of_its_datapath_after_a_move(study, tmp_path, device):
    adder = Accumulator.from_table(np.bitwise_or.outer(np.arange(64), np.arange(64)), name="or")
    one = study(
        [SIGNED, "exact"],
        x_formats=["none", "int8"],
        w_formats=["none", "int8", "int3"],
        accumulators=["exact", "saturate:bits=14", adder],
        metric=margin,
        limit=40,
        device=device,
    )
    points = one.sweep() + one.search(10)
    assert any(len(set(point.names.values())) > 1 for point in points)
    one.write(tmp_path / "out")
    folder = (tmp_path / "out").rename(tmp_path / "moved")
    datapaths, calibration = read_datapaths(folder), torch.load(folder / "calibration.pt")
    images, labels = (tensor[:40].to(device) for tensor in subject.data())
    for point in points:
        assert datapaths[point.name] == point.datapath
        model = convert(subject.model().to(device), **point.datapath, calibration=calibration)
        mean = margin(model(images), labels).double().mean().item()
        assert point.overall.mean == pytest.approx(mean, abs=1e-6 if device == "cpu" else 1e-3)
    # Multipliers alone would not repeat the others.
    assert set(read_mappings(folder)) == {point.name for point in points if is_plain(point)}
    assert SIGNED in read_mappings(folder)


def is_plain(point):
    return not any(point.datapath[key] for key in ("x_format", "w_format", "accumulator"))


def test_a_format_or_an_accumulator_is_part_of_a_results_key(study):
    def computed(w_format="int8", accumulator="exact", **options):
        formats = {"x_formats": "int8", "w_formats": w_format, "accumulators": accumulator}
        one = study(SIGNED, limit=8, **formats | options)
        one.sweep()
        return one.evaluations

    assert [computed(), computed(), computed(batch_size=2)] == [6, 0, 0]
    assert [computed("int4"), computed(accumulator="wrap:bits=12")] == [4, 2]
    # One scale for a whole batch: only the float model's results serve another batch size.
    sizes = 4, 2, 4
    assert [computed(x_formats="int8:per=tensor", batch_size=n) for n in sizes] == [4, 4, 0]


def test_energy_counts_the_adder_where_it_has_a_cost(study, caplog):
    adder = Accumulator.from_table(np.add.outer(range(4), range(4)), power_mw=0.5, delay_ns=0.25)
    costs = [
        (SIGNED, 1, 2),
        (f"int8 x int4 / {SIGNED}", 0.5, 2),
        ("exact", 9, 9),
        ("loa:low=2", 1, 1),
    ]
    options = {"x_formats": "int8", "w_formats": ["int8", "int4"], "limit": 8}

    def picojoules(costs, **more):
        one = study(
            SIGNED, costs=costs, accumulators=["exact", "loa:low=2", adder], **options | more
        )
        return [1000 * point.energy_nj / PRODUCTS for point in one.sweep()[3:]], one.summary()

    energies, summary = picojoules(costs)
    assert energies == pytest.approx([2, 3, 2.125, 1, 2, 1.125])
    assert "look cheaper than they are: int8 x int8 / exact; int8 x int4 / exact." in summary
    assert "look cheaper" in caplog.text

    energies, summary = picojoules([*costs, ("exact adder", 2, 1)], clock_ns=10)
    assert energies == pytest.approx([30, 20, 15, 25, 15, 10])
    assert "look cheaper" not in summary


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(40, 6, 3), nn.Linear(6, 5)

    def forward(self, x):
        tokens = self.conv(x).flatten(2).mT
        return self.head((tokens @ tokens.mT @ tokens).mean(1))


def test_the_weights_size_is_that_of_their_codes_and_scales(study):
    bits = {  # Of an element and of a scale.
        "int8": (8, 32),
        "uint4:group=16": (4, 32),
        "int3:per=tensor": (3, 32),
        "mxfp6": (6, 8),
        "nvfp4": (4, 8),
        "bf16": (16, 0),
    }
    model = Attending()
    one = study("exact", model, torch.randn(8, 40, 4, 4), w_formats=list(bits))
    points = {point.name: point for point in one.sweep()}
    assert points["float"].weight_bytes == 4 * (6 * 40 * 9 + 30)

    def size(weight, text, axis):
        q, (element, scale) = anymul.quantize(weight.detach(), text, axis), bits[text]
        parts = (
            (q.codes, element),
            (q.scales, scale),
            (q.zero_points, element),
            (q.tensor_scale, 32),
        )
        return math.ceil(sum(t.numel() * n for t, n in parts if t is not None) / 8)

    for text in bits:
        expected = size(model.conv.weight, text, (1, 2, 3)) + size(model.head.weight, text, -1)
        assert points[f"none x {text} / exact"].weight_bytes == expected, text


def test_the_size_of_experts_and_of_an_integer_multipliers_own_codes(study):
    class Experts(nn.Module):
        def __init__(self):
            super().__init__()
            self.stack = nn.Parameter(torch.randn(3, 4, 5))

        def forward(self, x):
            return x @ self.stack[torch.tensor(1)]

    one = study([SIGNED, "trunc:bits=6,cut=1"], Experts, torch.randn(8, 4))
    sizes = [point.weight_bytes for point in one.sweep()]
    assert [sizes[0], *sizes[-2:]] == [60 * 4, 60 + 15 * 4, math.ceil((60 * 6 + 15 * 38) / 8)]


def test_without_power_the_search_trades_the_score_for_size(study, tmp_path):
    assert not study("exact", w_formats="int8").can_search
    front = study("exact", w_formats=["int8", "int4", "int2"]).search(20)
    sizes, scores = [p.weight_bytes for p in front], [p.search.mean for p in front]
    assert len(front) > 3
    assert sizes == sorted(set(sizes))
    assert scores == sorted(set(scores))


def test_the_front_has_both_energy_and_size(study):
    rough = "trunc:bits=8,cut=6,signed"
    costs = [(SIGNED, 2, 1), (rough, 1, 1)]
    one = study([SIGNED, rough], costs=costs, x_formats="int8", w_formats=["int8", "int4"])
    front = one.search(30)
    rows = [(p.energy_nj, p.weight_bytes, -p.search.mean) for p in front]
    assert len(pareto_front(rows)) == len(front)
    assert len(pareto_front(row[::2] for row in rows)) < len(front)
    assert len(pareto_front(row[1:] for row in rows)) < len(front)


def test_tied_layers_make_one_choice(study, tmp_path):
    one = study("exact", w_formats=["int8", "int4", "int2"], tie="[02]")
    assert one.groups == {"[02]": ["0", "2"], "5": ["5"]}
    front = one.search(100)
    assert one.evaluations <= 2 * 4 + 2 * 3 + 2 * (3 * 3 - 3)
    assert all(point.names["0"] == point.names["2"] for point in front)
    assert any(point.names["0"] != point.names["5"] for point in front)

    images, labels = subject.data()
    model = convert(subject.model(), "exact", w_format={"[02]": "int2"})
    searched = np.random.default_rng(0).permutation(400) < 200
    expected = (model(images).argmax(1) == labels)[searched].double().mean()
    assert one.sensitivity()["[02]"]["none x int2 / exact"].mean == expected
    with pytest.raises(ValueError, match=r"'conv\*' ties no layer"):
        study("exact", tie=["0", "conv*"])


def test_patterns_follow_the_rules_of_convert():
    parts = "attn.q", "attn.k", "mlp.fc1", "mlp.fc2"
    layers = [*(f"blocks.{n}.{part}" for n in range(12) for part in parts), "head.0"]
    assert across_blocks(layers) == [f"blocks.*.{part}" for part in parts]
    groups = tied(layers, ["*.attn", "blocks.1.attn", "*.fc?"])
    sizes = {name: len(members) for name, members in groups.items()}
    assert sizes == {"*.attn": 22, "*.fc?": 24, "blocks.1.attn": 2, "head.0": 1}
