"""Paired differences, and the plots, tables and record that go into a paper."""

import csv
import math
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
import study_subject as subject
import torch

import anymul
from anymul import Multiplier
from anymul.study import Study
from anymul.study._latex import escaped
from anymul.study._report import _row_numbers
from anymul.study._scores import Scale, Score, is_tie, paired_difference
from anymul.torch import convert

stats = pytest.importorskip("scipy.stats")
optimize = pytest.importorskip("scipy.optimize")

ODD_NAME = "[a_b] 5% & $x^2$ #{~} \\input <|> \"--' é 乘"


def answers(gains, losses, count):
    """Of two classifiers, which agree on all the other samples."""
    same = count - gains - losses
    return np.float32(
        [[1] * gains + [0] * losses + [1] * same, [0] * gains + [1] * losses + [1] * same]
    )


@pytest.mark.parametrize(("gains", "losses", "count"), [(12, 3, 50), (0, 9, 40), (30, 41, 5000)])
def test_tangos_limits_are_where_the_score_test_turns(gains, losses, count):
    def statistic(shift):
        def unlikelihood(lost):
            counts, shares = [gains, losses, count - gains - losses], [lost + shift, lost]
            return -stats.multinomial.logpmf(counts, count, [*shares, 1 - sum(shares)])

        bounds = max(0, -shift) + 1e-12, (1 - shift) / 2 - 1e-12
        lost = optimize.minimize_scalar(unlikelihood, bounds=bounds, options={"xatol": 1e-12}).x
        return (gains - losses - count * shift) / math.sqrt(
            count * (2 * lost + shift * (1 - shift))
        )

    gap = paired_difference(*answers(gains, losses, count))
    assert gap.mean == (gains - losses) / count
    assert [statistic(gap.low), statistic(gap.high)] == pytest.approx([1.96, -1.96], abs=1e-3)


def test_right_or_wrong_scores_differ_when_mcnemars_test_says_so():
    for gains in range(20):
        for losses in range(20):
            differs = abs(gains - losses) > 1.95996 * math.sqrt(gains + losses)
            assert is_tie(paired_difference(*answers(gains, losses, 38))) != differs


def test_equal_answers_leave_room_for_a_difference():
    gap = paired_difference(*answers(0, 0, 100))
    assert (gap.low, gap.high) == pytest.approx((-3.8415 / 103.8415, 3.8415 / 103.8415), abs=1e-5)


@pytest.mark.parametrize("is_binary", [True, False])
def test_the_intervals_hold_the_truth_95_times_in_100(is_binary):
    rng, held = np.random.default_rng(0), 0
    for _ in range(1000):
        if is_binary:
            pair = answers(*rng.multinomial(200, [0.05, 0.02, 0.93])[:2], 200)
        else:
            pair = np.float32(rng.normal(0, 9, 6) + rng.normal([[0.03], [0]], 0.1, (2, 6)))
        gap = paired_difference(*pair)
        held += gap.low <= 0.03 <= gap.high
    assert 930 <= held <= 975


def test_a_score_that_is_not_finite_is_worse_than_any():
    fine, broken = np.float32([-2, -3]), np.float32([-2, np.nan])
    assert Scale.PERPLEXITY.score(broken) == Score(math.inf, math.inf, math.inf, 2)
    assert Scale.PERPLEXITY.difference(broken, fine).low == math.inf
    assert Scale.PLAIN.difference(broken, fine).high == -math.inf
    assert Scale.PERPLEXITY.score(np.float32([-900, -901])).mean == math.inf


def test_row_numbers():
    assert _row_numbers([0, 3, 4, 5, 9]) == "1, 4\N{EN DASH}6, 10"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A study that has run every stage, and its folder."""
    folder = tmp_path_factory.mktemp("figures")
    multipliers = {
        name: Multiplier(f"trunc:bits=8,cut={cut},signed").with_costs(power_mw=12 - cut)
        for name, cut in [("fine", 0), (ODD_NAME, 3), ("rough", 11)]
    }
    options = {"x_formats": "int8", "w_formats": ["int8", "int5"], "device": "cpu"}
    options |= {"store": folder / "study.sqlite", "progress": False}
    with Study(subject.model, subject.data, multipliers, **options) as study:
        study.search(10)
        with pytest.warns(UserWarning, match="Glyph"):
            study.write(folder, command="make <paper>")
        yield study, folder


def test_each_points_difference_is_paired_by_sample(written):
    study, folder = written
    images, labels = subject.data()
    held_out = np.random.default_rng(0).permutation(400) >= 200
    with (folder / "points.csv").open() as file:
        rows = {row["name"]: row for row in csv.DictReader(file)}

    def correct(point):
        model = convert(subject.model(), **point.datapath)
        return (model(images).argmax(1) == labels).float().numpy()

    floating, *others = study.sweep()
    for point in others:
        ours, theirs = correct(point), correct(others[-2])
        assert point.difference(others[-2]) == paired_difference(ours, theirs)
        gap = paired_difference(ours[held_out], correct(floating)[held_out])
        assert point.difference(floating, held_out=True) == gap
        row = rows[point.name]
        assert float(row["held_out_difference_low"]) == gap.low
        assert row["held_out_differs"] == str(gap.high < 0)
    assert {row["overall_differs"] for row in rows.values()} == {"True", "False"}


def test_points_of_other_samples_are_not_compared(written, tmp_path):
    options = {"store": tmp_path / "study.sqlite", "device": "cpu", "progress": False}
    with Study(subject.model, subject.data, "exact", seed=1, **options) as other:
        point = other.sweep()[0]
    with pytest.raises(ValueError, match="two points of one model, metric and data"):
        point.difference(written[0].sweep()[0])


@pytest.mark.parametrize("name", ["front", "size", "differences"])
def test_each_plot_is_also_a_pdf_and_an_svg(written, name):
    _, folder = written
    assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert ElementTree.parse(folder / f"{name}.svg").getroot().tag.endswith("svg")
    pdf = (folder / f"{name}.pdf").read_bytes()
    assert pdf.startswith(b"%PDF")
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf


def test_a_design_whose_scores_are_not_finite_is_reported_as_such(tmp_path):
    def metric(outputs, targets):
        return (outputs.argmax(1) == targets).log() - 1

    rough = Multiplier("trunc:bits=8,cut=11").with_costs(power_mw=1)
    options = {"store": tmp_path / "study.sqlite", "device": "cpu", "progress": False}
    with Study(subject.model, subject.data, rough, metric=metric, **options) as study:
        study.search(3)
        study.write(tmp_path)
    assert "& not finite & not finite &" in (tmp_path / "table.tex").read_text()
    for name in ("table.tex", "report.html"):
        assert "not finite to not finite" not in (tmp_path / name).read_text()
    assert "No single multiplier is within 1%" in (tmp_path / "report.html").read_text()


def test_plots_of_an_earlier_run_do_not_stay(written, tmp_path):
    folder = shutil.copytree(written[1], tmp_path / "again")
    options = {"store": folder / "study.sqlite", "device": "cpu", "progress": False}
    with Study(subject.model, subject.data, "exact", **options) as study:
        study.write(folder)
    assert not [*folder.glob("front.*"), *folder.glob("size.*")]


def test_the_report_records_the_command_versions_and_hardware(written):
    record = (written[1] / "report.html").read_text().partition("How this was made")[2]
    for part in "make &lt;paper&gt;", f"anymul {anymul.__version__}", f"torch {torch.__version__}":
        assert part in record
    assert "budget=10, seed=0" in record
    assert re.search(r"Hardware</dt>\s*<dd>\w", record)


def test_latex_marks_the_ties_and_escapes_names(written):
    study, folder = written
    floating, *others = study.sweep()
    lines = (folder / "table.tex").read_text("ascii").splitlines()
    for point in others:
        (line,) = (line for line in lines if line.startswith(f"{escaped(point.name)} & "))
        assert ("dagger" in line) == is_tie(point.difference(floating))
        assert f"${100 * point.overall.mean:.2f}$" in line
    assert escaped("a_b & 5% \\x") == r"a\_b \& 5\% \textbackslash{}x"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(written, tmp_path):
    folder = written[1]
    body = [rf"\input{{{folder}/{name}.tex}}" for name in ("table", "front")]
    body.append(rf"\includegraphics[width=\linewidth]{{{folder}/front.pdf}}")
    body.append(escaped("".join(map(chr, range(0x250)))))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        + "\n\n".join(body)
        + r"\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, input=b"", capture_output=True)
    assert result.returncode == 0, result.stdout.decode(errors="replace")[-2000:]
