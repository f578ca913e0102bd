"""Circuits that take whole floats and return one."""

import pickle

import numpy as np
import pytest
from format_oracle import adding_circuit, decoded, numpy_of, on, rounding_circuit, solvers

import anymul

RANDOM = np.random.default_rng(0)
CIRCUITS = {
    "adding": adding_circuit(),
    "rounding": rounding_circuit("e4m3", "e4m3", "e4m3"),
    "wide": rounding_circuit("e5m2", "e5m2", "bf16"),
    "narrow": rounding_circuit("e2m3", "e2m1", "fp16"),
    "random": anymul.Multiplier.from_table(
        RANDOM.integers(0, 2**8, (256, 256)), ports=("e5m2",) * 3
    ),
    "random16": anymul.Multiplier.from_table(
        RANDOM.integers(0, 2**16, (16, 256)), ports=("e2m1", "e4m3", "fp16")
    ),
}


@pytest.mark.parametrize("name", CIRCUITS)
def test_every_pair_of_patterns_gives_its_product(name, device):
    circuit = CIRCUITS[name]
    table = circuit.table()
    x, w = (
        anymul.Quantized(on(device, np.arange(size).reshape(shape)), f"{port}:per=none")
        for size, shape, port in zip(table.shape, [(-1, 1), (1, -1)], circuit.ports, strict=False)
    )
    for algorithm in solvers(anymul.matmul, x, w, multiplier=circuit):
        result = anymul.matmul(x, w, multiplier=circuit, algorithm=algorithm)
        np.testing.assert_array_equal(numpy_of(result), decoded(table, circuit.ports[2]), algorithm)


def test_a_circuit_is_lifted_where_it_separates(device):
    assert [CIRCUITS[name].terms for name in ("wide", "narrow", "rounding", "random")] == [
        6,
        2,
        None,
        None,
    ]
    x = on(device, np.ones((512, 512), np.float32))
    chosen = anymul.algorithms(
        anymul.matmul, x, x, x_format="e5m2", w_format="e5m2", multiplier=CIRCUITS["wide"]
    )[0]
    assert chosen.name in ("gemm", "hopper", "mma")


def test_it_is_saved_in_version_2_and_other_multipliers_in_version_1(tmp_path):
    circuit = CIRCUITS["random16"].with_name("mine").with_costs(power_mw=0.5)
    circuit.save(tmp_path / "ports.anymul")
    anymul.Multiplier("mitchell:bits=8").save(tmp_path / "plain.anymul")
    versions = [
        (tmp_path / f"{name}.anymul").read_bytes().split(b"\n")[0][-1:]
        for name in ("ports", "plain")
    ]
    assert versions == [b"2", b"1"]
    for loaded in (
        anymul.Multiplier(tmp_path / "ports.anymul"),
        pickle.loads(pickle.dumps(circuit)),
    ):
        assert (loaded, loaded.name, loaded.costs) == (circuit, "mine", circuit.costs)
        assert (loaded.format, loaded.ports) == ("float_ports", ("e2m1", "e4m3", "fp16"))
    assert circuit.swapped().ports == ("e4m3", "e2m1", "fp16")
    np.testing.assert_array_equal(circuit.swapped().table(), circuit.table().T)


def test_the_formats_are_part_of_the_arithmetic():
    table = CIRCUITS["random"].table()
    assert anymul.Multiplier.from_table(table, ports=("e4m3", "e5m2", "e5m2")) != CIRCUITS["random"]
    assert anymul.Multiplier.from_table(table) != CIRCUITS["random"]


def test_error_figures_and_the_map_cover_the_finite_values():
    circuit = CIRCUITS["rounding"]
    values = decoded(np.arange(256), "e4m3").astype(np.float64)
    exact = np.outer(values, values)
    errors = (decoded(circuit.table(), "e4m3") - exact)[np.isfinite(exact)]
    metrics = circuit.metrics()
    assert metrics["ep"] == pytest.approx((errors != 0).mean())
    assert metrics["mae"] == pytest.approx(np.nanmean(np.abs(errors)))
    assert metrics["wce"] == np.nanmax(np.abs(errors))
    assert metrics["nmed"] == metrics["med"] / 448**2
    assert metrics["commutative"]
    assert CIRCUITS["wide"].metrics()["ep"] == 0
    picture = circuit.plot_error().images[0].get_array()
    assert picture.shape == (254, 254)
    assert np.abs(picture).max() == metrics["wce"]


@pytest.mark.parametrize(
    ("table", "ports", "cause"),
    [
        (np.zeros((256, 256), int), ("e4m3", "e2m1", "e4m3"), r"\(8, 4\) bits"),
        (np.full((16, 16), 16), ("e2m1",) * 3, "no bit pattern of e2m1"),
        (np.full((16, 16), -1), ("e2m1",) * 3, "no bit pattern"),
        (np.zeros((256, 256), int), ("int8", "e4m3", "e4m3"), "float element"),
        (np.zeros((256, 256), int), ("mxfp8", "e4m3", "e4m3"), "float element"),
        (np.zeros((256, 256), int), "e4m3", "x, w and the product"),
    ],
)
def test_a_wrong_table_is_refused(table, ports, cause):
    with pytest.raises(ValueError, match=cause):
        anymul.Multiplier.from_table(table, ports=ports)


@pytest.mark.parametrize("format", [None, "e5m2", "int8"])
def test_it_takes_only_the_formats_of_its_ports(format):
    x = np.ones((2, 2), np.float32)
    with pytest.raises(ValueError, match="takes only e4m3"):
        anymul.matmul(x, x, x_format=format, w_format=format, multiplier=CIRCUITS["adding"])
