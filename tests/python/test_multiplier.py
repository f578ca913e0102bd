import copy
import csv
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

import anymul
from anymul import Multiplier

EXACT = np.outer(np.arange(256), np.arange(256))


def test_a_built_in_describes_itself():
    multiplier = Multiplier("trunc:frac=8,cut=4")
    assert (multiplier.format, multiplier.x_bits, multiplier.terms) == ("float", 8, 5)
    assert_array_equal(Multiplier("trunc:bits=8,cut=0").table(), EXACT)


@pytest.mark.parametrize("dtype", [np.uint16, ">i4", np.uint64, np.float64])
def test_a_table_may_have_any_type_that_holds_its_integers(dtype):
    assert_array_equal(Multiplier.from_table(EXACT.astype(dtype).T).table(), EXACT)


def test_from_function_sees_true_signs_and_unequal_widths():
    multiplier = Multiplier.from_function(lambda x, w: x * w - x, (8, 4), signed=True)
    assert (multiplier.x_bits, multiplier.w_bits, multiplier.format) == (8, 4, "signed")
    assert multiplier.table()[-3, -2] == 9
    assert anymul.matmul(np.int8([[-128]]), np.int8([[7]]), multiplier=multiplier) == -768
    assert_array_equal(multiplier.swapped().table(), multiplier.table().T)


def test_a_function_can_be_the_core_of_a_float_multiplier():
    multiplier = Multiplier.from_function(lambda x, w: (x & ~1) * w, 4, format="float")
    assert anymul.matmul(np.float32([[-4.5]]), np.float32([[3]]), multiplier=multiplier) == -12


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: Multiplier.from_table(EXACT[:255]), ValueError, "powers of two"),
        (lambda: Multiplier.from_table(EXACT.ravel()), ValueError, "powers of two"),
        (lambda: Multiplier.from_table(EXACT / 2), ValueError, "0.5"),
        (lambda: Multiplier.from_table(np.full((4, 4), np.nan)), ValueError, "nan"),
        (lambda: Multiplier.from_table(np.full((4, 4), 2**63, np.uint64)), ValueError, "64-bit"),
        (lambda: Multiplier.from_table([["1"] * 4] * 4), TypeError, "integers"),
        (lambda: Multiplier.from_table(EXACT, True, format="float"), ValueError, "contradicts"),
        (lambda: Multiplier.from_table(EXACT, format="native"), ValueError, "one of"),
        (lambda: Multiplier.from_function(np.multiply, 16), ValueError, "2 to 12"),
        (lambda: Multiplier.from_function(lambda x, w: 0), ValueError, "shape"),
    ],
)
def test_errors_name_their_cause(make, error, cause):
    with pytest.raises(error, match=cause):
        make()


def test_a_changed_file_is_read_again(tmp_path, monkeypatch):
    path = tmp_path / "table.npy"
    for offset in range(3):
        np.save(path, (EXACT + offset).astype(np.uint16))
        assert Multiplier(f"{path}:unsigned").table()[0, 0] == offset
    monkeypatch.setattr("anymul._multiplier._FILE_CLOCK_TICK_NS", 0)
    assert Multiplier(path)._native is Multiplier(path)._native
    np.save(path, EXACT.astype(np.uint32))
    assert Multiplier(path).table()[0, 0] == 0


@pytest.mark.parametrize(
    "multiplier",
    [
        Multiplier("exact"),
        Multiplier("mitchell:bits=16"),
        Multiplier.from_table(EXACT | 1).with_name("odd").with_costs(power_mw=0.25),
    ],
)
def test_pickling_and_copying_keep_the_arithmetic_and_the_label(multiplier):
    for twin in pickle.loads(pickle.dumps(multiplier)), copy.deepcopy(multiplier):
        assert (twin, twin.name, twin.costs) == (multiplier, multiplier.name, multiplier.costs)
        assert hash(twin) == hash(multiplier)
    assert multiplier != Multiplier.from_table(EXACT)


def test_saving(tmp_path):
    multiplier = Multiplier.from_table(EXACT | 1).with_costs(power_mw=0.25, delay_ns=2)
    multiplier.save(tmp_path / "odd.anymul")
    loaded = Multiplier(tmp_path / "odd.anymul")
    assert (loaded, loaded.costs) == (multiplier, (0.25, None, 2))


def test_metrics():
    metrics = Multiplier.from_function(lambda x, w: x * w - (x & 1) * 4).metrics()
    expected = {"mae": 2, "wce": 4, "ep": 0.5, "mse": 8, "bias": -2, "commutative": False}
    assert expected.items() <= metrics.items()


def test_metrics_of_a_published_circuit(data):
    with (data / "evoapprox8b/index.csv").open() as file:
        row = next(csv.DictReader(file))
    metrics = Multiplier(data / f"evoapprox8b/{row['name']}.bin").metrics()
    assert metrics["mae"] == pytest.approx(float(row["mae"]), abs=1)
    assert metrics["wce"] == float(row["wce"])


def test_the_error_map_has_x_upwards_and_signed_operands_in_order():
    multiplier = Multiplier.from_function(lambda x, w: x * w + x, (4, 3), signed=True)
    axes = multiplier.plot_error(Figure().subplots())
    assert_array_equal(axes.images[0].get_array(), np.arange(-8, 8)[:, None].repeat(8, 1))
    assert (axes.get_xlim(), axes.get_ylim()) == ((-4.5, 3.5), (-8.5, 7.5))


@pytest.mark.parametrize("text", ["mitchell:bits=16", "mitchell:frac=8", "mitchell:frac=32"])
def test_mitchells_relative_error_reaches_one_ninth(text):
    error = Multiplier(text).plot_error(Figure().subplots(), relative=True).images[0].get_array()
    assert error.min() == pytest.approx(-1 / 9, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "largest"),
    [
        ("trunc:bits=8,cut=6", 255**2),
        ("trunc:bits=8,cut=6,signed", 128**2),
        ("trunc:bits=7,cut=6,signmag", 127**2),
        ("mitchell:frac=8", 255**2),
        ("mitchell:bits=16", 65535**2),
        ("trunc:bits=16,cut=6,signed", 32768**2),
    ],
)
def test_metrics_go_by_the_names_of_papers(name, largest):
    metrics = anymul.Multiplier(name).metrics()
    assert metrics["nmed"] == metrics["mae"] / largest > 0
    for usual, released in [("er", "ep"), ("med", "mae"), ("mred", "mre")]:
        assert metrics[usual] == metrics[released]
