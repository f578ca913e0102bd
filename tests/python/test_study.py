import csv
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from functools import partial
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import study_subject as subject
import torch
from torch import nn

import anymul.torch
from anymul import Multiplier
from anymul.study import Score, Study, read_mappings
from anymul.study.__main__ import main
from anymul.study._costs import read_costs
from anymul.study._ray import _share_out
from anymul.study._search import search

POWER = {f"trunc:bits=8,cut={cut}": (12 - cut) / 10 for cut in (0, 5, 7, 8, 10)}
BUDGET = 12
TABLE = np.outer(np.arange(256), np.arange(256))


@pytest.fixture(scope="module")
def costs(tmp_path_factory):
    path = tmp_path_factory.mktemp("costs") / "costs.csv"
    with path.open("w") as file:
        csv.writer(file).writerows([("name", "power_mw"), *POWER.items()])
    return path


@pytest.fixture
def study(tmp_path, costs):
    """Makes studies that share one store."""
    made = []

    def make(model=subject.model, data=subject.data, multipliers=tuple(POWER), **options):
        defaults = {"store": tmp_path / "study.sqlite", "costs": costs, "device": "cpu"}
        made.append(Study(model, data, multipliers, progress=False, **defaults | options))
        return made[-1]

    yield make
    for one in made:
        one.close()


def command(out, costs, *options):
    return [
        *("--model", f"{subject.__file__}:model", "--data", f"{subject.__file__}:data"),
        *("--metric", f"{subject.__file__}:accuracy", "--multipliers", *POWER),
        *("--costs", str(costs), "--budget", str(BUDGET), "--device", "cpu", "--out", str(out)),
        *options,
    ]


def files(folder):
    """Without the report's last part, which records the command."""
    names = (
        "points.csv",
        "sensitivity.csv",
        "datapaths.json",
        "table.tex",
        "front.svg",
        "report.html",
    )
    return {name: (folder / name).read_text().partition("How this was made")[0] for name in names}


def stored(folder):
    with closing(sqlite3.connect(folder / "study.sqlite")) as database:
        return dict(database.execute("SELECT key, scores FROM results"))


@pytest.fixture(scope="module")
def finished(tmp_path_factory, costs):
    """The folder of a whole study that ran in this process."""
    out = tmp_path_factory.mktemp("finished")
    assert main(command(out, costs, "--quiet")) == 0
    return out


def test_the_sweep_has_baselines_intervals_and_energies(study, device):
    one = study(device=device)
    floating, quantised, *singles = one.sweep()
    assert (floating.name, quantised.name) == ("float", "exact 8x8 unsigned")
    assert one.layers == {"0": 8 * 27 * 16, "2": 8 * 72 * 4, "5": 128}
    assert (floating.overall.mean, floating.overall.samples) == (1, 400)
    assert quantised.overall == singles[0].overall
    assert singles[0].overall.low > 0.9 > singles[-1].overall.high
    products = sum(one.layers.values())
    expected = [products * power / 1000 for power in POWER.values()]
    assert [point.energy_nj for point in singles] == pytest.approx(expected)


def test_intervals():
    wilson = Score.of(np.float32([1] * 81 + [0] * 182))
    assert (wilson.low, wilson.high) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    normal = Score.of(np.float32([1, 3] * 5000))
    assert (normal.low, normal.high) == pytest.approx((1.9804, 2.0196), abs=1e-4)


def test_sensitivity_changes_one_layer(study):
    model = nn.Sequential(subject.model(), nn.Linear(4, 4))
    model[1].forward = partial(lambda layer, x: x + 0 * nn.Linear.forward(layer, x), model[1])
    sensitivity = study(model).sensitivity()
    assert {score.mean for score in sensitivity["1"].values()} == {1}
    assert sensitivity["0.0"]["trunc:bits=8,cut=10"].mean < 0.9


def test_exported_points_give_their_scores_in_convert(study, tmp_path):
    images, labels = subject.data()
    tables = {
        name: Multiplier.from_table(Multiplier(name).table() ^ 1).with_costs(power_mw=power)
        for name, power in POWER.items()
    }
    one = study(multipliers=tables, costs=None, calibration=20)
    front = one.search(BUDGET)
    assert any(len(set(point.names.values())) > 1 for point in front)
    one.write(tmp_path)
    mappings = json.loads((tmp_path / "mappings.json").read_text())
    calibration = torch.load(tmp_path / "calibration.pt")
    searched = np.random.default_rng(0).permutation(400) < 200
    for point in front:
        assert {k: Multiplier(text) for k, text in mappings[point.name].items()} == point.mapping
        model = anymul.torch.convert(subject.model(), point.mapping, calibration=calibration)
        correct = model(images).argmax(1) == labels
        assert correct[~searched].double().mean() == point.held_out.mean


def test_the_folder_names_no_place_and_works_after_a_move(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [tmp_path / "my tables" / name / "m.npy" for name in "ab"]
    for bit, path in enumerate(paths, 1):
        path.parent.mkdir(parents=True)
        np.save(path, TABLE.astype(np.uint16) | bit)
    one = study(multipliers=[*paths, "mitchell:bits=8"], store=tmp_path / "out/study.sqlite")
    one.sensitivity()
    one.write(tmp_path / "out")
    expected = {point.name: point.mapping for point in one.sweep()}
    one.close()
    assert {"m (a/m.npy)", "m (b/m.npy)"} < set(expected)
    for path in filter(Path.is_file, (tmp_path / "out").rglob("*")):
        assert tmp_path.name.encode() not in path.read_bytes(), path

    for path in paths:
        path.unlink()
    assert read_mappings((tmp_path / "out").rename(tmp_path / "my tables/moved")) == expected


def test_mappings_with_absolute_paths_are_read_from_where_the_folder_is_now(tmp_path):
    table = Multiplier.from_table(TABLE | 1)
    (tmp_path / "multipliers").mkdir()
    table.save(tmp_path / "multipliers/m-01.anymul")
    entry = {"0": str(tmp_path / "before/multipliers/m-01.anymul"), "2": "mitchell:bits=8"}
    (tmp_path / "mappings.json").write_text(json.dumps({"m": entry}))
    assert read_mappings(tmp_path) == {"m": {"0": table, "2": Multiplier("mitchell:bits=8")}}


def test_a_multiplier_named_like_a_baseline_does_not_replace_its_mapping(study, tmp_path):
    study(multipliers={"float": "trunc:frac=4,cut=2"}).write(tmp_path)
    mappings = read_mappings(tmp_path)
    assert mappings["float"]["0"] == Multiplier("exact")
    assert mappings["float (single)"]["0"] == Multiplier("trunc:frac=4,cut=2")


def test_bias_correction_helps_and_carries_nothing_from_one_run_to_the_next(study, tmp_path):
    def sensitivity(names, store, **options):
        return study(multipliers=names, store=tmp_path / store, **options).sensitivity()

    options = {"bias_correction": True, "fold_batch_norm": True}
    corrected = sensitivity(list(POWER), "forwards", **options)
    assert corrected == sensitivity(list(POWER)[::-1], "backwards", **options)
    rough = "trunc:bits=8,cut=10"
    assert corrected["2"][rough].low > sensitivity([rough], "plain")["2"][rough].high


def test_the_search_keeps_its_budget_and_gets_beyond_what_sensitivity_predicts():
    rng = np.random.default_rng(0)
    energy = np.outer(rng.uniform(1, 5, 6), np.linspace(1, 0.2, 8))
    alone = np.outer(rng.uniform(0.2, 1, 6), np.linspace(0, 0.2, 8) ** 2)
    asked = []

    def loss(choice):
        clash = 0.05 * (choice[0] > 0 and choice[1] > 0)
        return alone[range(6), choice].sum() + clash

    def measure(choices):
        asked.extend(choices)
        return [loss(choice) for choice in choices]

    def cheapest(budget):
        asked.clear()
        known = {(index,) * 6: loss((index,) * 6) for index in range(8)}
        front = search(energy[None], alone, 0.002, known, measure, budget, seed=0)
        assert len(set(asked) - set(known)) == len(asked) == budget
        return min(energy[range(6), choice].sum() for choice in front if loss(choice) < 0.03)

    assert cheapest(300) < 0.85 * cheapest(30)


def test_the_same_content_is_never_computed_again(study):
    first = study()
    points = first.sweep()
    images, labels = subject.data()
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, labels), 7)
    again = study(f"{subject.__file__}:model", loader, batch_size=64)
    assert again.sweep() == points
    assert (first.evaluations, again.evaluations) == (2 * (1 + len(POWER)), 0)


class Scaled(nn.Module):
    factor = 1.0

    def __init__(self):
        super().__init__()
        self.network = subject.model()

    def forward(self, x):
        return self.network(x * Scaled.factor)


def top(count):
    return lambda outputs, targets: (outputs.topk(count).indices == targets[:, None]).any(1)


@pytest.mark.parametrize("change", ["weight", "code", "pixel", "label", "metric", "file", "option"])
def test_changed_inputs_are_not_served_old_results(study, tmp_path, monkeypatch, change):
    model, (images, labels), path = Scaled(), subject.data(), tmp_path / "table.npy"
    options = {"metric": top(1)}
    np.save(path, TABLE.astype(np.uint16))
    study(model, (images, labels), path, **options).sweep()
    {
        "weight": lambda: model.network[0].weight.data[0, 0, 0].add_(1e-3),
        "code": lambda: monkeypatch.setattr(Scaled, "factor", 2.0),
        "pixel": lambda: images[-1, 0, 0].add_(1e-3),
        "label": lambda: labels[-1].add_(1),
        "metric": lambda: options.update(metric=top(2)),
        "file": lambda: np.save(path, TABLE.astype(np.uint16) | 1),
        "option": lambda: options.update(percentile=99),
    }[change]()
    changed = study(model, (images, labels), path, **options)
    changed.sweep()
    assert changed.evaluations > 0


def test_a_killed_study_resumes_to_the_same_results(tmp_path, costs, finished, study, monkeypatch):
    fuse = tmp_path / "fuse"
    fuse.write_text("." * 25)
    monkeypatch.setenv("STUDY_FUSE", str(fuse))
    arguments = command(tmp_path, costs)
    killed = subprocess.run([sys.executable, "-m", "anymul.study", *arguments], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr.decode()
    assert b"search:" in killed.stderr
    kept = len(stored(tmp_path))

    resumed = study(metric=f"{subject.__file__}:accuracy")
    resumed.search(BUDGET)
    resumed.write(tmp_path)
    assert resumed.evaluations == len(stored(finished)) - kept > 0
    assert stored(tmp_path) == stored(finished)
    assert files(tmp_path) == files(finished)


@pytest.fixture
def ray_cluster(tmp_path, request):
    """A cluster on loopback that contacts nothing else. Its parameter is the head's cores."""
    pytest.importorskip("ray")
    # Unless this file names a provider, Ray asks cloud metadata services which one it is on.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    environment = os.environ | {
        "HOME": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # every address is the loopback's
        "RAY_USAGE_STATS_ENABLED": "0",
        "STUDY_FUSE": str(tmp_path / "fuse"),
    }
    script = [sys.executable, Path(__file__).with_name("study_cluster.py"), str(request.param)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(script, env=environment, text=True, **pipes) as head:

        def order(*words):
            print(json.dumps(words), file=head.stdin, flush=True)
            assert next(line for line in head.stdout if line.startswith("at ")) == "at 127.0.0.1\n"

        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield SimpleNamespace(
            address=address, environment=environment, fuse=tmp_path / "fuse", order=order
        )


@pytest.mark.parametrize("ray_cluster", [2], indirect=True)
def test_ray_gives_the_same_results_although_a_worker_dies(tmp_path, costs, finished, ray_cluster):
    ray_cluster.fuse.write_text("." * 50)
    arguments = command(tmp_path, costs, "--ray", ray_cluster.address, "--workers", "2")
    subprocess.run(
        [sys.executable, "-m", "anymul.study", *arguments],
        env=ray_cluster.environment,
        timeout=600,
        check=True,
    )
    assert not ray_cluster.fuse.exists()
    assert stored(tmp_path) == stored(finished)
    assert files(tmp_path) == files(finished)


@contextmanager
def running(arguments, environment, log):
    """The command in the background, and a function that waits for a condition meanwhile."""
    words = [sys.executable, "-m", "anymul.study", *arguments]
    with log.open("w") as file, subprocess.Popen(words, env=environment, stderr=file) as process:

        def wait_until(condition):
            deadline = time.monotonic() + 600
            while not condition():
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)

        try:
            yield process, wait_until
        finally:
            process.kill()


@pytest.mark.parametrize("ray_cluster", [0], indirect=True)
def test_ray_waits_for_a_node_takes_a_late_one_and_outlives_the_first(
    tmp_path, costs, finished, ray_cluster
):
    log, stuck = tmp_path / "log", tmp_path / "stuck"
    arguments = command(tmp_path, costs, "--ray", ray_cluster.address, "--keep-gib", "0")
    del arguments[arguments.index("--device") : arguments.index("--device") + 2]
    with running(arguments, ray_cluster.environment, log) as (process, wait_until):
        wait_until(lambda: "no CPU: asked for 1, and waiting for a node" in log.read_text())
        assert "no GPU at present, so the study runs on CPUs" in log.read_text()
        ray_cluster.order("add", "first", 0, {"STUDY_STUCK": str(stuck)})
        wait_until(stuck.exists)
        ray_cluster.order("add", "late", 0, {})
        wait_until(lambda: stored(tmp_path))
        ray_cluster.order("kill", "first")
        assert process.wait(600) == 0, log.read_text()
    assert stored(tmp_path) == stored(finished)
    assert files(tmp_path) == files(finished)


@pytest.mark.skipif(torch.cuda.is_available(), reason="its node only claims to have a GPU")
@pytest.mark.parametrize("ray_cluster", [1], indirect=True)
def test_ray_is_asked_for_gpus_and_no_cpu_stands_in(tmp_path, costs, ray_cluster):
    log = tmp_path / "log"
    options = "--ray", ray_cluster.address, "--device", "cuda", "--workers", "3"
    with running(command(tmp_path, costs, *options), ray_cluster.environment, log) as waiting:
        process, wait_until = waiting
        wait_until(lambda: "no GPU: asked for 3, and waiting for a node" in log.read_text())
        ray_cluster.order("await demand", {"GPU": 1}, 3)
        ray_cluster.order("add", "claims a GPU", 1, {})
        assert process.wait(600) == 1
    assert "error: the device is cuda, but there is no GPU" in log.read_text()
    assert not stored(tmp_path)


def test_ray_gets_one_worker_per_gpu_or_else_per_node():
    nodes = [{"CPU": 8}, {"CPU": 32, "GPU": 4}, {"CPU": 12, "GPU": 2}]
    assert _share_out(nodes, use_gpus=True, count=None) == (6, 6)
    assert _share_out(nodes, use_gpus=False, count=None) == (3, 8)
    assert _share_out(nodes, use_gpus=False, count=6) == (6, 4)


def test_a_ray_address_where_nothing_listens(study):
    pytest.importorskip("ray")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="no Ray cluster"):
            study(ray=f"127.0.0.1:{reserved.getsockname()[1]}")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_bad_files_are_reported_and_odd_names_stay_text(study, tmp_path):
    folder, name = tmp_path / "tables", '=1+$\\x$ "<script>é'
    folder.mkdir()
    Multiplier("trunc:bits=8,cut=2").with_name(name).with_costs(power_mw=1).save(
        folder / "a.anymul"
    )
    (folder / "<i>short.bin").write_bytes(bytes(100))
    one = study(multipliers=[folder, "trunc:bits=8,cut=3", "missing.bin"], costs=None)
    one.search(BUDGET)
    assert [Path(failure).name for failure in one.failures] == ["<i>short.bin", "missing.bin"]
    one.write(tmp_path)

    page = Page(tmp_path / "report.html")
    assert not {"script", "i"} & page.tags
    assert name in page.texts
    assert str(folder / "<i>short.bin") in page.texts
    assert [source[:15] for source in page.sources] == ["data:image/png;"] * 2
    for table in "points.csv", "sensitivity.csv":
        with (tmp_path / table).open() as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert f"'{name}" in cells
        assert name not in cells


def test_a_multiplier_that_cannot_run_is_left_out(study):
    one = study(lambda: subject.model().double(), subject.data()[0].double(), "trunc:frac=8,cut=0")
    assert [point.name for point in one.sweep()] == ["float"]
    assert "float64" in one.failures["trunc:frac=8,cut=0"]


def test_multipliers_with_one_name_stay_apart(study):
    tables = [Multiplier.from_table(TABLE | bit) for bit in (1, 2)]
    assert len({point.name for point in study(multipliers=[*tables, *tables]).sweep()}) == 4


@pytest.mark.parametrize(
    "text",
    [
        "name,rank,power_mw,delay_ns\nm,1,0.5,2\n",
        "\ufeffName; Power_mW ;delay_ns\r\n\r\nm;0,5;2;\r\n;;\r\n",
        'delay_ns\tname\tpower_mw\n2\t"m"\t5e-1',
    ],
)
def test_costs_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "costs.csv").write_bytes(text.encode())
    assert read_costs(tmp_path / "costs.csv") == {"m": (0.5, 2, None)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,watts\nm,1", "power_mw"),
        ("name,power_mw\nm,low", "line 2"),
        ("name,power_mw\nm,1\nm,2", "line 3"),
        ("name,power_mw\ntrunc:bits=8,cut=2,1", "quote"),
    ],
)
def test_unclear_costs_are_refused(tmp_path, text, cause):
    (tmp_path / "costs.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_costs(tmp_path / "costs.csv")


def test_keyword_inputs_of_several_lengths_and_a_metric_that_is_no_share(study, tmp_path):
    batches = [({"input": torch.full((6, n, 4), n / 3)}, torch.ones(6)) for n in (2, 3, 5)]
    one = study(nn.Linear(4, 1), batches, metric=lambda y, t: -((y.mean((1, 2)) - t) ** 2))
    assert one.search(BUDGET)[0].overall.samples == 18
    one.write(tmp_path)
    assert "within 1% of it" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("statement", "cause"),
    [("PRAGMA user_version = 3", "version 3"), ("PRAGMA application_id = 0", "another program")],
)
def test_a_store_that_cannot_be_read_is_left_as_it_is(study, tmp_path, statement, cause):
    study().close()
    with closing(sqlite3.connect(tmp_path / "study.sqlite")) as database:
        database.execute(statement)
    before = (tmp_path / "study.sqlite").read_bytes()
    with pytest.raises(ValueError, match=cause):
        study()
    assert (tmp_path / "study.sqlite").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--model", "no_such_net"], "timm"),
        (["--model", f"{subject.__file__}:absent"], "no function named absent"),
        (["--data", "no/such/folder"], "neither a folder"),
        (["--metric", "torch.nn.functional:cross_entropy"], "one score per sample"),
        (["--multipliers", "missing.bin"], "no multiplier"),
        (["--multipliers", "mitchell:bits=8", "--until", "search"], "power"),
        (["--limit", "3"], "too few"),
        (["--held-out", "1"], "between 0 and 1"),
        (["--device", "tpu"], "tpu"),
    ],
)
def test_the_command_names_what_is_wrong(tmp_path, costs, capsys, options, cause):
    assert main(command(tmp_path, costs, "--quiet", *options)) == 1
    assert cause in capsys.readouterr().err


def test_mixed_cell_libraries_are_warned_of(study, tmp_path, caplog):
    paths = [tmp_path / f"{cut}.anymul" for cut in range(3)]
    for cut, library in enumerate(["osu018", "osu018", "PDK45"]):
        multiplier = Multiplier(f"trunc:bits=8,cut={cut}")
        multiplier.with_costs(power_mw=1, cell_library=library).save(paths[cut])
    study(multipliers=paths[:2], costs=None)
    assert "cell libraries" not in caplog.text
    study(multipliers=paths, costs=None)
    assert "do not compare: PDK45; osu018." in caplog.text
