"""Writes the files that later releases must open: `python record.py FOLDER PATH/TO/anymul`.

Run it once, with the release's own build. The tests beside it take every such folder.
"""

import json
import pickle
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import release_interface as interface
import release_subjects as subjects
import torch

import anymul
from anymul import Multiplier
from anymul.study import Study
from anymul.torch import convert, report

BUILTINS = [
    "exact",
    "trunc:bits=8,cut=4",
    "trunc:bits=8,cut=4,signed",
    "trunc:bits=16,cut=12,signmag",
    "trunc:frac=24,cut=12",
    "broken_array:bits=12,cut=3,rows=2,swap",
    "perforated:bits=10,first=1,rows=2",
    "mitchell:bits=16",
    "drum:bits=12,keep=4",
    "kulkarni:bits=16",
    "lmul:frac=11,carry",
]


def multipliers(terms_file):
    def rough(x, w):
        return (x & ~1) * w + (w & 1)

    yield from map(Multiplier, BUILTINS)
    for operands in "unsigned", "signed", "signmag", "float":
        yield Multiplier.from_function(rough, 4, format=operands).with_name(f"{operands} table")
    uneven = Multiplier.from_function(rough, (3, 5)).with_name("ünéven")
    yield uneven.with_costs(power_mw=0.25, area_um2=310.5, delay_ns=1.125)
    yield Multiplier(terms_file)


def record_multipliers(folder):
    """Only C++ makes a multiplier from terms, so `program --save` has written terms.anymul."""
    expected = {}
    everything = list(multipliers(folder / "terms.anymul"))
    for number, multiplier in enumerate(everything):
        file = "terms.anymul" if number == len(everything) - 1 else f"{number:02}.anymul"
        multiplier.save(folder / file)
        expected[file] = {
            "name": multiplier.name,
            "fingerprint": multiplier.fingerprint,
            "operands": [multiplier.format, multiplier.x_bits, multiplier.w_bits],
            "costs": multiplier.costs,
            "product": subjects.product(multiplier).tolist(),
        }
    by_file = dict(zip(expected, everything, strict=True))
    (folder / "multipliers.pickle").write_bytes(pickle.dumps(by_file))
    return expected


def record_tuning(folder):
    for operation, arguments, keywords in subjects.tuned_calls():
        anymul.tune(operation, *arguments, seconds=0.1, **keywords)
    anymul.save_tuning(folder / "tuning.json")
    (folder / "tuning.json.lock").unlink()
    anymul.clear_tuning()


def record_model(folder):
    table = Multiplier.from_function(lambda x, w: (x & ~3) * w, 6).with_name("six bits")
    mapping = {"*": "trunc:bits=8,cut=6", "head": table, "matmul": "trunc:frac=5,cut=3"}
    images = subjects.images()
    model = convert(
        subjects.Network(), mapping, calibration=images, fold_batch_norm=True, bias_correction=True
    )
    outputs = model(images)
    table.save(folder / "head.anymul")
    torch.save(model.state_dict(), folder / "state_dict.pt")
    torch.save(model, folder / "model.pt")
    return {
        "mapping": mapping | {"head": "head.anymul"},
        "outputs": outputs.tolist(),
        "layers": [
            [layer.name, layer.multiplier, layer.products] for layer in report(model).layers
        ],
    }


def record_study(folder):
    store = folder / "study.sqlite"
    arguments = subjects.Network(), subjects.study_data(), subjects.MULTIPLIERS
    with Study(*arguments, store=store, device="cpu", progress=False) as study:
        points = {point.name: point.overall.mean for point in study.sweep()}
    with closing(sqlite3.connect(store)) as database:
        rows = database.execute("SELECT key, split, multipliers, mean, hex(scores) FROM results")
        return {"points": points, "rows": rows.fetchall()}


def record_command_lines(program):
    flags = {name: interface.flags(program, name) for name in interface.COMMANDS}
    return flags | {"study": interface.flags(sys.executable, "-m", "anymul.study")}


def write(path, content):
    """One entry to a line, so that a person can read it."""
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    release = Path(sys.argv[1])
    write(release / "multipliers.json", record_multipliers(release))
    record_tuning(release)
    write(release / "model.json", record_model(release))
    write(release / "study.json", record_study(release))
    write(release / "python.json", interface.python_names())
    write(release / "flags.json", record_command_lines(sys.argv[2]))
