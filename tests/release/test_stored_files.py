"""What users stored with a release opens whole in this one."""

import json
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import release_subjects as subjects
import torch

import anymul
from anymul.study import Study
from anymul.torch import calibrate, convert, report, set_multiplier

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/model.json"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


def check_multiplier(multiplier, expected):
    assert multiplier.name == expected["name"]
    assert multiplier.fingerprint == expected["fingerprint"]
    assert [multiplier.format, multiplier.x_bits, multiplier.w_bits] == expected["operands"]
    assert list(multiplier.costs) == expected["costs"]
    np.testing.assert_array_equal(subjects.product(multiplier), expected["product"])


def check_model(model, expected):
    outputs = model(subjects.images())
    # Softmax differs in its last bits between processors.
    torch.testing.assert_close(outputs, torch.tensor(expected["outputs"]), rtol=0, atol=1e-4)
    layers = [[layer.name, layer.multiplier, layer.products] for layer in report(model).layers]
    assert layers == expected["layers"]


def test_saved_multipliers(release):
    for file, expected in recorded(release, "multipliers").items():
        check_multiplier(anymul.Multiplier(release / file), expected)


def test_pickled_multipliers(release):
    loaded = pickle.loads((release / "multipliers.pickle").read_bytes())
    for file, expected in recorded(release, "multipliers").items():
        check_multiplier(loaded[file], expected)


def test_a_state_dict(release):
    expected = recorded(release, "model")
    other_images = subjects.images(1) * 3
    model = convert(subjects.Network(), "exact", calibration=other_images, fold_batch_norm=True)
    model.load_state_dict(torch.load(release / "state_dict.pt"))
    set_multiplier(model, expected["mapping"] | {"head": release / expected["mapping"]["head"]})
    check_model(model, expected)


def test_a_pickled_model(release):
    model = torch.load(release / "model.pt", weights_only=False)
    check_model(model, recorded(release, "model"))
    check_model(pickle.loads(pickle.dumps(model)), recorded(release, "model"))
    stored, state = torch.load(release / "state_dict.pt"), model.state_dict()
    for name in stored.keys() - {"anymul.version"}:
        assert torch.equal(state[name], stored[name])

    calibrate(model, subjects.images())
    set_multiplier(model, "exact")
    torch.testing.assert_close(model(subjects.images()), subjects.Network()(subjects.images()))


def test_a_studys_store(release, tmp_path):
    expected = recorded(release, "study")
    store = shutil.copy(release / "study.sqlite", tmp_path)
    arguments = subjects.Network(), subjects.study_data(), subjects.MULTIPLIERS
    with Study(*arguments, store=store, device="cpu", progress=False) as study:
        assert {point.name: point.overall.mean for point in study.sweep()} == expected["points"]
    with closing(sqlite3.connect(store)) as database:
        rows = database.execute("SELECT key, split, multipliers, mean, hex(scores) FROM results")
        assert set(rows) >= set(map(tuple, expected["rows"]))
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
        unrecorded = database.execute("SELECT key FROM results WHERE hardware IS NULL")
        assert set(unrecorded) == {(row[0],) for row in expected["rows"]}


@pytest.fixture
def this_processor(tmp_path):
    """How a tuning file names it."""
    operation, arguments, _ = subjects.tuned_calls()[0]
    anymul.tune(operation, *arguments, seconds=0)
    anymul.save_tuning(tmp_path / "own.json")
    anymul.clear_tuning()
    yield json.loads((tmp_path / "own.json").read_text())["entries"][0]["device"]
    anymul.clear_tuning()


def test_a_tuning_file(release, this_processor, tmp_path):
    file = json.loads((release / "tuning.json").read_text())
    assert anymul.load_tuning(release / "tuning.json") == len(file["entries"])

    # No planner would choose the reference, so a call that does has found its entry.
    for entry in file["entries"]:
        entry |= {"device": this_processor, "algorithm": "reference", "config": [0, 0, 0, 0]}
    (tmp_path / "moved.json").write_text(json.dumps(file))
    calls = subjects.tuned_calls()

    def chosen():
        return {anymul.algorithms(call, *given, **named)[0].name for call, given, named in calls}

    assert "reference" not in chosen()
    anymul.load_tuning(tmp_path / "moved.json")
    assert chosen() == {"reference"}
