"""A study takes a stored score only if it would compute the same one."""

import os
import sqlite3
import subprocess
import sys
import textwrap
import threading
from contextlib import closing

import pytest
import torch
from torch import nn

from anymul.study import Study, _results
from anymul.study._content import Content

ROUGH = "trunc:frac=2,cut=1"
RUNS = 6  # The float model, the exact baseline and one multiplier, on two splits.

# Each defines `f`, whose result depends on VALUE.
FORMS = {
    "constant": "def f(): return VALUE",
    "default": "def f(k=VALUE): return k",
    "keyword default": "def f(*, k=VALUE): return k",
    "closure": "f = (lambda k: lambda: k)(VALUE)",
    "function attribute": "def f(): return f.k\nf.k = VALUE",
    "global in inner code": "K = VALUE\ndef f(): return [K for _ in 'a'][0]",
    "global of a callee": "K = VALUE\ndef h(): return K\ndef g(): return h()\ndef f(): return g()",
    "default of a callee": "def g(k=VALUE): return k\ndef f(): return g()",
    "recursion": "K = VALUE\ndef f(n=2): return f(n - 1) if n else K",
    "partial": "import functools\nf = functools.partial(functools.partial(max, 0), VALUE)",
    "decorated": "import torch\nK = VALUE\n@torch.no_grad()\ndef f(): return K",
    "cached": "import functools\n@functools.cache\ndef g(): return VALUE\ndef f(): return g()",
    "bound method": "class A:\n def m(self): return self.k\na = A()\na.k = VALUE\nf = a.m",
    "method of a builtin": "f = [VALUE].copy",
    "code of a callable": "class A:\n def __call__(self): return VALUE\nf = A()",
    "inherited attribute": "class A: k = VALUE\nclass B(A):\n def m(s): return s.k\nf = B().m",
    "class method": "class A:\n @classmethod\n def m(cls): return VALUE\nf = A.m",
    "property": "class A:\n k = property(lambda _: VALUE)\ndef f(a=A()): return a.k",
    "slots": "class A: __slots__ = 'k',\na = A()\na.k = VALUE\ndef f(): return a.k",
    "state that is not pickled": """
        class A:
            def __getstate__(self): return {}
        a = A()
        a.k = VALUE
        def f(): return a.k""",
    "dataclass and enum": """
        import dataclasses, enum
        Kind = enum.Enum("Kind", "one two")
        @dataclasses.dataclass(frozen=True)
        class A: kind: Kind
        def f(a=A(Kind(VALUE))): return a.kind.value""",
    "module": "import types\nm = types.ModuleType('mine')\nm.k = VALUE\ndef f(): return m.k",
    "deep in an array": """
        import numpy, types
        a = types.SimpleNamespace(k=numpy.zeros(9999))
        a.k[5000] = VALUE
        def f(): return a.k.sum()""",
    "buffer of a loss": """
        import torch
        loss = torch.nn.NLLLoss(torch.tensor([VALUE / 1]), reduction="sum")
        def f(): return loss(torch.ones(1, 1), torch.tensor([0]))""",
    "library function": "from numpy import cos, sin\nf = lambda g=(sin, cos)[VALUE - 1]: g(0)",
    "type of a key": "d = {(1, '1')[VALUE - 1]: 0}\ndef f(): return 1 in d",
}


def defined(source, value=1):
    scope = {"__name__": "script"}
    exec(textwrap.dedent(source).replace("VALUE", str(value)), scope)
    return scope["f"]


def digest_of(value):
    content = Content()
    digest = content.of(value)
    assert content.obstacle is None
    return digest


@pytest.mark.parametrize("form", FORMS)
def test_a_digest_follows_all_that_a_function_reaches(form):
    one, same, other = (defined(FORMS[form], value) for value in (1, 1, 2))
    assert digest_of(one) == digest_of(same) != digest_of(other)
    assert one() == same() != other()


def test_a_digest_tells_cycles_apart_but_not_equal_copies():
    def nested(target, pair):
        outer = [pair, []]
        outer[1].append([outer, outer[1]][target])
        return [*pair, outer]

    shared, copies = [[1]] * 2, [[1], [1]]
    assert digest_of(nested(0, shared)) == digest_of(nested(0, copies))
    assert digest_of(nested(0, shared)) != digest_of(nested(1, shared))


def test_a_digest_follows_an_import_inside_a_function(tmp_path, monkeypatch):
    (tmp_path / "study_settings.py").write_text("K = 1")
    monkeypatch.syspath_prepend(tmp_path)
    function = defined("def f():\n from study_settings import K\n return K")
    before = digest_of(function)
    sys.modules["study_settings"].K = 2
    assert digest_of(function) != before
    del sys.modules["study_settings"]


@pytest.mark.parametrize(
    "source",
    [
        "import threading\ndef f(lock=threading.Lock()): pass",
        "import ctypes\nf = ctypes.CDLL(None).abs",
        "import ctypes\ndef f(library=ctypes.CDLL(None)): pass",
        "import numpy\nf = numpy.frompyfunc(lambda x: x, 1, 1)",
        "def f(numbers=(n for n in range(3))): pass",
        "def f(): return globals()['K']",
    ],
)
def test_what_has_no_digest_is_named(source):
    content = Content()
    content.of(defined(source))
    assert content.obstacle


COMMON_MODELS = """
    import timm, torch, transformers

    class Mine(torch.nn.Sequential):
        names = {"a", "b", "c", torch.nn.ReLU, torch.nn.GELU}

    torch.manual_seed(0)
    sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
    f = Mine(
        timm.create_model("test_vit"),
        timm.create_model("test_efficientnet"),
        transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=8, **sizes)),
        torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(2, 2)),
        torch.nn.TransformerEncoderLayer(8, 1, activation="gelu"),
    )
"""


def test_common_models_have_the_same_digest_in_another_process():
    script = f"from {__name__} import *; print(digest_of(defined(COMMON_MODELS)))"
    environment = os.environ | {"PYTHONHASHSEED": "random", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == digest_of(defined(COMMON_MODELS))


@pytest.fixture
def study(tmp_path):
    """Makes studies that share one store."""
    made = []
    generator = torch.Generator().manual_seed(0)
    data = torch.randn(40, 4, generator=generator), torch.randint(4, (40,), generator=generator)

    def make(model=lambda: nn.Linear(4, 4), **options):
        options |= {"store": tmp_path / "study.sqlite", "device": "cpu", "progress": False}
        made.append(Study(model, data, ROUGH, **options))
        return made[-1]

    yield make
    for one in made:
        one.close()


def computed(study):
    study.sweep()
    return study.evaluations


class Clamped(nn.Linear):
    """Its limit shows neither in its state_dict nor in a call on one sample."""

    def __init__(self, limit):
        super().__init__(4, 4)
        self.limit = limit

    def forward(self, x):
        y = super().forward(x)
        return y.clamp(max=self.limit) if len(x) > 1 else y


def hooked(limit):
    model = nn.Linear(4, 4)
    model.register_forward_hook(lambda _, x, y: y.clamp(max=limit) if len(y) > 1 else y)
    return model


@pytest.mark.parametrize(
    "model",
    [
        Clamped,
        hooked,
        lambda limit: nn.Sequential(nn.Linear(4, 4), nn.Hardtanh(-limit, limit)),
        lambda limit: nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4, eps=1e-9 * limit)),
    ],
)
def test_a_setting_counts_although_the_float_scores_do_not_show_it(study, model):
    counts = [computed(study(lambda limit=limit: model(limit))) for limit in (50, 60, 50)]
    assert counts == [RUNS, RUNS, 0]


def test_a_metric_without_a_digest_is_computed_again_with_a_warning(study, caplog):
    def metric(outputs, targets, lock=threading.Lock()):  # noqa: B008
        return outputs.argmax(1) == targets

    first = study(metric=metric)
    assert [computed(first), computed(first), computed(study(metric=metric))] == [RUNS] * 3
    assert "no digest: a lock" in caplog.text


def test_a_custom_operator_is_computed_again_with_a_warning(study, caplog):
    @torch.library.custom_op("study_test::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    def model():
        layer = nn.Linear(4, 4)
        layer.register_forward_hook(lambda _, x, y: torch.ops.study_test.double(y))
        return layer

    assert [computed(study(model)), computed(study(model))] == [RUNS, RUNS]
    assert "custom operator study_test.double" in caplog.text


def test_a_metric_that_reads_a_file_gets_the_scores_of_that_file(study, tmp_path, caplog):
    path = tmp_path / "factor"

    def metric(outputs, targets):
        return torch.full((len(targets),), float(path.read_text()))

    for factor, runs in (2, RUNS), (3, RUNS), (2, 0), (3, 0):
        path.write_text(str(factor))
        one = study(metric=metric)
        assert {point.overall.mean for point in one.sweep()} == {factor}
        assert one.evaluations == runs
    assert caplog.text.count("no longer gets its stored scores") == 1


def test_a_summary_alone_checks_the_stored_scores(study, monkeypatch):
    def metric(outputs, targets):
        return torch.full((len(targets),), float(os.environ["STUDY_SCORE"]))

    for score in "23":
        monkeypatch.setenv("STUDY_SCORE", score)
        assert f"metric is {score} on" in study(metric=metric).summary()


def test_a_metric_that_changes_between_stages_spoils_no_other_study(study):
    factor = [2.0]

    def metric(outputs, targets):
        return torch.full((len(targets),), factor[0])

    def model():
        return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))

    first = study(model, metric=metric)
    first.sweep()
    factor[0] = 3.0
    assert first.sensitivity()["0"][ROUGH].mean == 3
    factor[0] = 2.0
    assert study(model, metric=metric).sensitivity()["0"][ROUGH].mean == 2


def test_a_model_that_depends_on_the_batch_is_computed_again_for_another_size(study):
    def model():
        return nn.Sequential(nn.Linear(4, 4), nn.Softmax(0))

    counts = [computed(study(model, batch_size=size)) for size in (20, 2, 20)]
    assert counts == [RUNS, RUNS, 0]


def test_another_builds_results_are_kept_but_not_used(study, tmp_path, monkeypatch, caplog):
    def rows():
        with closing(sqlite3.connect(tmp_path / "study.sqlite")) as database:
            return set(database.execute("SELECT * FROM results"))

    with monkeypatch.context() as earlier:
        earlier.setattr(_results, "build_digest", lambda: "0" * 64)
        study().sweep()
    before = rows()
    assert [computed(study()), computed(study())] == [RUNS, 0]
    assert before < rows()
    assert caplog.text.count(f"{RUNS} results come from another build") == 1
