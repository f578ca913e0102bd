"""A language model and a text."""

import csv
import math
import shutil
from pydoc_data.topics import topics

import pytest
import torch

from anymul.study import Study, _text
from anymul.study.__main__ import main
from anymul.torch import convert

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

CONTEXT = 16
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "objects.txt"
    path.write_text(topics["objects"][:2000], "utf-8")
    return path


@pytest.fixture(scope="module")
def tokenizer(text):
    """It has a token for each word, and starts a text with its own."""
    words = dict.fromkeys(["<s>", *text.read_text("utf-8").split()])
    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<s>")
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    core.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>")


def saved(folder, kind, config, tokenizer):
    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 3, "max_position_embeddings": 32, "initializer_range": 0.2}
    kind(config(vocab_size=len(tokenizer), **SIZES, **sizes)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def llama(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("llama")
    return saved(folder, transformers.LlamaForCausalLM, transformers.LlamaConfig, tokenizer)


@pytest.fixture
def study(tmp_path, llama, text):
    def make(model=llama, data=text, **options):
        defaults = {"store": tmp_path / "study.sqlite", "device": "cpu", "context": CONTEXT}
        formats = {"x_formats": "int8", "w_formats": "int4"}
        return Study(model, data, "exact", progress=False, **defaults | formats | options)

    return make


def windows_of(text, tokenizer):
    ids = tokenizer(text.read_text("utf-8"), return_tensors="pt").input_ids[0]
    return ids[: len(ids) // CONTEXT * CONTEXT].view(-1, CONTEXT)


@torch.no_grad()
def test_perplexity_is_that_of_the_models_own_loss(study, llama, text, tokenizer, device):
    stats = pytest.importorskip("scipy.stats")
    with study(device=device) as one:
        floating, _, narrow = one.sweep()
    windows = windows_of(text, tokenizer).to(device)
    model = transformers.AutoModelForCausalLM.from_pretrained(llama).to(device)
    exact, rough = (
        [each(ids[None], labels=ids[None]).loss.item() for ids in windows]
        for each in (model, convert(model, **narrow.datapath))
    )

    def interval(test):
        return pytest.approx([math.exp(limit) for limit in test.confidence_interval()], rel=1e-3)

    assert floating.overall.samples == len(windows)
    assert floating.overall.mean == pytest.approx(math.exp(sum(exact) / len(exact)), rel=1e-5)
    assert [narrow.overall.low, narrow.overall.high] == interval(stats.ttest_1samp(rough, 0))
    gap = narrow.difference(floating)
    assert 1 + gap.mean == pytest.approx(narrow.overall.mean / floating.overall.mean)
    assert [1 + gap.low, 1 + gap.high] == interval(stats.ttest_rel(rough, exact))


def test_one_command_takes_a_model_and_a_text_to_a_report(tmp_path, llama, text, capsys):
    arguments = ["--model", str(llama), "--data", str(text), "--out", str(tmp_path), "--quiet"]
    arguments += ["--multipliers", "exact", "--w-formats", "int8", "int2", "--budget", "6"]
    assert main([*arguments, "--limit", "6", "--device", "cpu"]) == 0
    assert "perplexity is" in (printed := capsys.readouterr().out)
    assert "on 6 windows of 32 tokens" in printed
    assert "--w-formats int8 int2" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "size.pdf").exists()
    with (tmp_path / "points.csv").open() as file:
        rows = list(csv.DictReader(file))
    # Seven layers and two products of attention, which all three blocks share, and the last layer.
    assert sum(column.startswith("layer:") for column in rows[0]) == 10
    front = [float(row["search_mean"]) for row in rows if row["kind"] == "front"]
    assert len(front) > 1
    assert front == sorted(front, reverse=True)


def test_a_text_read_in_pieces_or_streamed_has_the_same_windows(study, monkeypatch):
    with study() as whole:
        expected = whole.sweep()
    monkeypatch.setattr(_text, "_CHARACTERS_PER_READ", 100)
    with study(keep_gib=0, tie=[]) as pieces:
        assert pieces.sweep() == expected
        assert pieces.evaluations == 0
        assert len(pieces.groups) == 3 * 9 + 1


def test_what_has_no_perplexity_is_refused(study, llama, tokenizer, tmp_path):
    def refused(cause, *arguments, **options):
        with pytest.raises(ValueError, match=cause):
            study(*arguments, **options)

    bert = transformers.BertForMaskedLM, transformers.BertConfig
    refused("looks at later tokens", saved(tmp_path / "bert", *bert, tokenizer))
    headless = transformers.LlamaModel, transformers.LlamaConfig
    refused("no weights for lm_head", saved(tmp_path / "headless", *headless, tokenizer))
    shutil.copytree(llama, tmp_path / "bare", ignore=shutil.ignore_patterns("token*"))
    refused("has no tokenizer", tmp_path / "bare")
    (tmp_path / "empty").mkdir()
    refused("name or folder of a causal language model", tmp_path / "empty")
    refused("from_pretrained", torch.nn.Linear(2, 2))
    refused("takes 2 to 32 tokens", context=33)
    (tmp_path / "short.txt").write_text("objects " * 50)
    refused("3 samples are too few", data=tmp_path / "short.txt")
    (tmp_path / "old.txt").write_bytes("déjà vu".encode("latin-1"))
    refused("UTF-8", data=tmp_path / "old.txt")
