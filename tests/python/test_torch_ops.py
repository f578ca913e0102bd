"""The custom ops beside the rest of PyTorch: opcheck, compilation, autocast, graphs and streams."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_support import FLOAT, INTEGER, Function, mixed, relative_error

from anymul.torch import convert, set_multiplier

SETTINGS = [
    (FLOAT, None, None, "straight_through", False),
    (FLOAT, None, None, "approximate", False),
    (INTEGER, [-2.0, 3.0], None, "straight_through", True),
    (INTEGER, [-2.0, 3.0], [-1.0, 1.0], "slope", False),
    (INTEGER, [-2.0, 3.0], None, "straight_through", True, "uint8:per=tensor,static", "uint4"),
]


@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: f"{settings[0]}-{settings[3]}")
def test_opcheck(settings, device):
    def tensor(*shape, memory_format=torch.contiguous_format):
        return torch.randn(shape, device=device).to(memory_format=memory_format).requires_grad_()

    x = tensor(2, 4, 6, 5, memory_format=torch.channels_last)
    window = ([2, 1], [1, 1, 0, 0], [1, 1], 2)
    arguments = (x, tensor(6, 2, 3, 2), tensor(6), *window, *settings)
    torch.library.opcheck(torch.ops.anymul.conv2d.default, arguments)
    arguments = (tensor(2, 3, 4), tensor(4, 5), None, *settings)
    torch.library.opcheck(torch.ops.anymul.matmul.default, arguments)


def test_opcheck_of_attention(device):
    q, k, v = (torch.randn(2, 5, heads, 4).to(device).transpose(1, 2) for heads in (4, 2, 2))
    inputs = [each.requires_grad_() for each in (q, k, v, torch.randn(1, 1, 5, 5).to(device))]
    product = (INTEGER, None, None, "uint8", "uint8")
    torch.library.opcheck(torch.ops.anymul.attention.default, (*inputs, True, 0.5, *product * 2))


@pytest.mark.parametrize("multiplier", [FLOAT, INTEGER])
def test_compiles_to_one_graph(multiplier, device):
    torch.compiler.reset()
    model, x = mixed(device)
    options = {"calibration": x, "bias_correction": True} if multiplier == INTEGER else {}
    converted = convert(model, multiplier, **options)
    compiled = torch.compile(converted, fullgraph=True, backend="aot_eager")
    results = [compiled(x), converted(x)]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(y.sum(), converted.parameters()) for y in results))


@torch.no_grad()
def test_a_compiled_model_follows_changes():
    torch.compiler.reset()
    model, x = nn.Sequential(nn.Conv1d(2, 3, 3), nn.Linear(4, 2)), torch.randn(5, 2, 6)
    converted = convert(model, FLOAT, calibration=x)
    compiled = torch.compile(converted, fullgraph=True, backend="aot_eager")
    before = compiled(x)
    set_multiplier(compiled, INTEGER)
    assert not torch.equal(compiled(x), before)
    converted[0].weight.mul_(2)
    for batch in [x, x[:3], x[:2]]:
        assert torch.equal(compiled(batch), converted(batch))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@torch.no_grad()
def test_default_compiler_backend():
    torch.compiler.reset()
    converted, x = convert(nn.Sequential(nn.Linear(4, 2)), FLOAT), torch.randn(5, 4)
    assert torch.equal(torch.compile(converted, fullgraph=True)(x), converted(x))


def test_export():
    model, x = nn.Sequential(nn.Conv1d(2, 3, 3), nn.Linear(4, 2)).eval(), torch.randn(5, 2, 6)
    converted = convert(model, INTEGER, calibration=x)
    assert torch.equal(torch.export.export(converted, (x,)).module()(x), converted(x))


def test_a_graph_break_loses_no_product():
    def broken(x):
        y = x @ x
        torch._dynamo.graph_break()
        return y @ x

    torch.compiler.reset()
    model, x = nn.Sequential(nn.Linear(4, 4), Function(broken), nn.Linear(4, 4)), torch.randn(4, 4)
    converted = convert(model, INTEGER, calibration=x)
    assert torch.equal(torch.compile(converted, backend="aot_eager")(x), converted(x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("multiplier", [FLOAT, INTEGER])
def test_autocast_and_half_models(multiplier, dtype, device):
    model, x = mixed(device)
    converted = convert(model, multiplier, calibration=x, bias_correction=True)
    expected = converted(x)
    with torch.autocast(str(device), dtype):
        actual = converted(x)
    assert actual.dtype == dtype
    assert relative_error(actual, expected) < 0.1
    grads = [torch.autograd.grad(y.sum(), converted.stem[0].weight)[0] for y in (actual, expected)]
    assert grads[0].dtype == torch.float32
    assert relative_error(*grads) < 0.3

    actual = converted.to(dtype)(x.to(dtype))
    assert actual.dtype == dtype
    assert relative_error(actual, expected) < 0.1


@pytest.mark.gpu
@pytest.mark.parametrize("multiplier", [FLOAT, INTEGER])
def test_no_host_synchronisation(multiplier):
    model, x = mixed("cuda")
    converted = convert(model, multiplier, calibration=x, bias_correction=True)
    optimizer = torch.optim.SGD(converted.parameters(), 1e-3)

    @torch.no_grad()
    def infer():
        converted.eval()(x)

    def train():
        converted.train()(x).sum().backward()
        optimizer.step()

    for work in [infer, train]:
        for _ in range(2):
            work()
        torch.cuda.synchronize()
        torch.cuda._sleep(1_000_000_000)
        slept = torch.cuda.current_stream().record_event()
        work()
        assert not slept.query(), work.__name__


@pytest.mark.gpu
@pytest.mark.parametrize("multiplier", [FLOAT, INTEGER])
@torch.no_grad()
def test_streams(multiplier):
    model, x = mixed("cuda")
    converted = convert(model, multiplier, calibration=x)
    expected = converted(x)
    torch.cuda.synchronize()
    results = []
    for stream in [torch.cuda.Stream() for _ in range(3)]:
        with torch.cuda.stream(stream):
            late = torch.zeros_like(x)
            torch.cuda._sleep(50_000_000)
            results.append(converted(late.copy_(x)))
    torch.cuda.synchronize()
    assert all(torch.equal(result, expected) for result in results)


@pytest.mark.gpu
@pytest.mark.parametrize("multiplier", [FLOAT, INTEGER])
@torch.no_grad()
def test_cuda_graph_reads_new_inputs_and_weights(multiplier):
    model, x = mixed("cuda")
    converted = convert(model, multiplier, calibration=x)
    converted(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = converted(x)
    converted(torch.randn(64, 3, 32, 32, device="cuda"))
    x.neg_()
    converted.head.weight.mul_(2)
    graph.replay()
    assert torch.equal(out, converted(x))


@pytest.mark.gpu
def test_cuda_graph_of_a_training_step():
    x = torch.randn(8, 3, 6, 6, device="cuda")
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Linear(4, 2)).cuda()
    graphed, eager = (convert(model, INTEGER, calibration=x) for _ in range(2))

    def step(converted):
        grads = torch.autograd.grad(converted(x).square().mean(), converted.parameters())
        with torch.no_grad():
            for parameter, grad in zip(converted.parameters(), grads, strict=True):
                parameter -= 0.1 * grad

    step(convert(model, INTEGER, calibration=x))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(graphed)
    for _ in range(3):
        graph.replay()
        step(eager)
        with torch.no_grad():
            assert_close(graphed(x), eager(x))
