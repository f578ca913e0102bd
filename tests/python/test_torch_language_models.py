"""Unmodified language models of `transformers` under formats."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_support import noisy_table, products, relative_error

from anymul.torch import convert, freeze, report

transformers = pytest.importorskip("transformers")

ROOT = Path(__file__).parents[2]
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 64}
MODELS = {
    "llama": ("llama", GROUPED),
    "qwen2": ("qwen2", GROUPED),
    "qwen3": ("qwen3", GROUPED | {"head_dim": 16}),
    "mistral": ("mistral", GROUPED | {"sliding_window": 4}),
    "gpt2": ("gpt2", {}),
    **{
        f"mixtral, {way}": ("mixtral", GROUPED | {"experts_implementation": way})
        for way in ("eager", "batched_mm", "grouped_mm")
    },
}
SETTINGS = {
    "uint8": {"multiplier": noisy_table("unsigned"), "x_format": "uint8", "w_format": "uint8"},
    "mxfp8": {"multiplier": "lmul:frac=4,carry", "x_format": "mxfp8", "w_format": "mxfp8"},
}


@pytest.fixture(autouse=True)
def _seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def tiny(auto, kind, options):
    sizes = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    special = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": 0}
    return auto.from_config(transformers.AutoConfig.for_model(kind, **sizes, **special, **options))


@pytest.mark.filterwarnings("error:anymul")
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", MODELS)
def test_generating_with_padding_and_a_cache_gives_the_full_pass(name, setting, device):
    model = tiny(transformers.AutoModelForCausalLM, *MODELS[name]).eval().to(device)
    converted = convert(model, **SETTINGS[setting])
    prompts = torch.randint(1, 64, (2, 7)).to(device)
    prompts[1, :3] = 0

    def generate():
        options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
        return converted.generate(prompts, attention_mask=prompts > 0, max_new_tokens=4, **options)

    generated = generate()
    steps = torch.stack(generated.logits, 1)
    for row, tokens in enumerate([generated.sequences[:1, :-1], generated.sequences[1:, 3:-1]]):
        full = converted(tokens).logits
        assert_close(steps[row], full[0, -4:], rtol=1e-4, atol=1e-4)
    assert 0 < relative_error(full, model(tokens).logits) < 0.4
    assert report(converted).exact == ()

    counts = products(converted)
    freeze(converted, prompts[:1, :1])
    assert products(converted, tokens) == counts
    matrices = [name for name, p in converted.state_dict().items() if p.dim() > 1]
    assert all(re.search("embed|wte|wpe|codes|scales|zero_points", name) for name in matrices)
    assert torch.equal(torch.stack(generate().logits, 1), steps)


@pytest.mark.parametrize("setting", SETTINGS)
def test_bert_ignores_padding_and_trains(setting, device):
    model = tiny(transformers.AutoModelForMaskedLM, "bert", {"intermediate_size": 64}).to(device)
    converted = convert(model, **SETTINGS[setting]).eval()
    tokens = torch.randint(1, 64, (1, 6)).to(device)
    expected, counts = converted(tokens).logits, products(converted)
    padded = nn.functional.pad(tokens, (0, 3))
    assert_close(converted(padded, attention_mask=padded > 0).logits[:, :6], expected)
    assert len(counts) == 2 * 8 + 2
    with torch.enable_grad():
        converted.train()(padded, attention_mask=padded > 0, labels=padded).loss.backward()
    assert all(p.grad.isfinite().all() for p in converted.parameters())


@pytest.mark.parametrize("name", ["llama", "mixtral, grouped_mm"])
def test_compiled_as_one_graph_or_with_breaks(name):
    torch.compiler.reset()
    model = tiny(transformers.AutoModelForCausalLM, *MODELS[name]).eval()
    converted, tokens = convert(model, **SETTINGS["uint8"]), torch.randint(64, (1, 6))
    compiled = torch.compile(converted, backend="aot_eager", fullgraph=name == "llama")
    assert_close(compiled(tokens).logits, converted(tokens).logits)


def test_a_torchao_model_is_refused_by_name():
    quantization = pytest.importorskip("torchao.quantization")
    model = nn.Sequential(nn.Linear(32, 32))
    quantization.quantize_(model, quantization.Int8WeightOnlyConfig())
    with pytest.raises(TypeError, match="module '0' is quantised by torchao"):
        convert(model, "exact", x_format="int8", w_format="int8")


def test_w8a8_keeps_the_perplexity():
    try:
        transformers.AutoConfig.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    except OSError as error:
        pytest.skip(f"cannot download SmolLM2: {error}")
    script = [sys.executable, ROOT / "examples" / "perplexity.py", "--tokens", "256"]
    output = subprocess.check_output(script, text=True)
    floats, quantized = map(float, re.findall(r": ([\d.]+)$", output, re.MULTILINE))
    assert floats != quantized < 1.15 * floats


def test_the_benchmark_runs_every_row():
    script = [sys.executable, ROOT / "bench" / "language_models.py", "--tiny", "--profile"]
    assert subprocess.check_output(script, text=True).count("tokens/s") == 8
