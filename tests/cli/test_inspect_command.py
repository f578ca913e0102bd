import json

import numpy as np
import pytest

EXACT = np.outer(np.arange(256), np.arange(256))
TABLE = np.outer(np.arange(256) & ~3, np.arange(256)) + 5


def test_metrics_are_the_fields_definitions(anymul):
    report = json.loads(anymul("inspect", TABLE, "--json").stdout)
    error = TABLE - EXACT
    expected = {
        "mae": np.abs(error).mean(),
        "wce": np.abs(error).max(),
        "ep": (error != 0).mean(),
        "mre": np.abs(error[1:, 1:] / EXACT[1:, 1:]).mean(),
        "mse": (error**2).mean(),
        "bias": error.mean(),
        "nmed": np.abs(error).mean() / 255**2,
    }
    expected |= {"er": expected["ep"], "med": expected["mae"], "mred": expected["mre"]}
    assert {key: report[key] for key in expected} == pytest.approx(expected)
    assert (report["commutative"], report["terms"], report["format"]) == (False, 1, "unsigned")
    assert report["solver"]["name"] == report["solver"]["candidates"][0]["name"]


def test_factors_add_up_to_the_table(anymul):
    factors = json.loads(anymul("inspect", TABLE, "--factors").stdout)["factors"]
    products = sum(term["scale"] * np.outer(term["x"], term["w"]) for term in factors["terms"])
    np.testing.assert_array_equal(products + factors["w_only"], TABLE)


def test_text_says_how_the_file_was_read_and_why_the_solver(anymul):
    text = anymul("inspect", TABLE).stdout
    assert "unsigned (clearly the closest to true multiplication), order [x][w]" in text
    assert "\nwhy " in text


def test_text_names_the_metrics_as_papers_do(anymul):
    lines = anymul("inspect", "kulkarni:bits=2").stdout.splitlines()
    fields = {line[:13].strip(): line[13:] for line in lines}
    # One product of 16 is wrong: 3 * 3 gives 7.
    expected = {"ER (EP)": "6.25%", "MED (MAE)": "0.125", "NMED": "1.389%", "MRED (MRE)": "2.469%"}
    assert {title: fields[title] for title in expected} == expected


@pytest.mark.parametrize(
    "name",
    ["exact", "trunc:frac=24,cut=12", "drum:bits=16,keep=6", "mitchell:bits=16,signmag"],
)
def test_every_format_gets_a_solver(anymul, name):
    assert json.loads(anymul("inspect", name, "--json").stdout)["solver"]["name"]


def test_the_solver_comes_with_its_estimated_speed(anymul):
    solver = json.loads(anymul("inspect", "kulkarni:frac=16", "--json").stdout)["solver"]
    products = 32 * 28 * 28 * 128 * 128 * 3 * 3
    rate = products / (solver["candidates"][0]["estimated_ms"] / 1000)
    assert solver["estimated_products_per_second"] == pytest.approx(rate)
    speed = f"{rate / 1e9:.3g} G/s" if rate < 1e12 else f"{rate / 1e12:.3g} T/s"
    assert speed in anymul("inspect", "kulkarni:frac=16").stdout
    assert anymul("inspect", "exact", "kulkarni:frac=16").stdout.rstrip().endswith(speed)


def test_a_folder_gives_a_row_each_and_survives_a_bad_file(anymul):
    np.save(anymul.folder / "a.npy", TABLE)
    np.savetxt(anymul.folder / "b.csv", EXACT, "%d", ",")
    (anymul.folder / "index.csv").write_text("name,power_mw\na,0.1\nb,0.2\n")
    assert [line.split()[0] for line in anymul("inspect", ".").stdout.splitlines()] == [
        "name",
        "a",
        "b",
    ]
    (anymul.folder / "bad.bin").write_bytes(b"short")
    done = anymul("inspect", ".:swap", "--json", status=1)
    assert [report.get("wce") for report in json.loads(done.stdout)] == [760, 0, None]
    assert "bad.bin" in done.stderr
