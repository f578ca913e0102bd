"""Races between streams. Each test stalls one stream, and lets the others overtake it."""

import contextlib
import functools
import gc
import os
import time
import weakref

import pytest
import torch
from foreign import Foreign

import anymul
from anymul import memory

pytestmark = pytest.mark.gpu

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

MIB = 1 << 20
IMAGE, FILTERS, SQUARE = (2, 8, 8, 8), (8, 8, 3, 3), (64, 64)


def torch_full(shape, value):
    return torch.full(shape, float(value), device="cuda")


def cupy_full(shape, value):
    return pytest.importorskip("cupy").full(shape, value, "float32")


def foreign_full(shape, value):
    return Foreign(torch_full(shape, value))


def lent_full(shape, value):
    """A PyTorch tensor whose memory is CuPy's."""
    return torch.from_dlpack(cupy_full(shape, value))


def pooled_full(shape, value):
    source = foreign_full(shape, value)
    return anymul.project(source, source, 1, 0)


def operation(name, full):
    """The shape of one operand, and a call that takes it. The other operands live on."""
    x, w, bias = full(IMAGE, 1), full(FILTERS, 1), full((8,), 1)
    transforms = anymul.WinogradTransforms(x, w, padding=1)
    return {
        "x": (IMAGE, lambda t, **kw: anymul.conv2d(t, w, multiplier="trunc:frac=8,cut=4", **kw)),
        "w": (FILTERS, lambda t, **kw: anymul.conv2d(x, t, bias, **kw)),
        "bias": ((8,), lambda t, **kw: anymul.conv2d(x, w, t, **kw)),
        "residual": (IMAGE, lambda t, **kw: anymul.matmul(x, x, residual=t, **kw)),
        "project": (IMAGE, lambda t, **kw: anymul.project(x, t, 1, 2, **kw)),
        "transform_input": (IMAGE, transforms.transform_input),
        "transform_filters": (FILTERS, transforms.transform_filters),
        "transform_output": ((36, 8, 8), transforms.transform_output),
    }[name]


every_operation = pytest.mark.parametrize(
    "name",
    [
        *("x", "w", "bias", "residual", "project"),
        *("transform_input", "transform_filters", "transform_output"),
    ],
)


def stall(stream):
    """Keeps the stream busy for longer than a test takes to queue its work."""
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)


def trample(full, shape):
    """Takes and overwrites whatever memory the library believes to be free."""
    return [full(shape, -7) for _ in range(8)]


def settled(result):
    torch.cuda.synchronize()
    return torch.from_dlpack(result).cpu()


def rehearsed(test):
    """Runs the test once before it counts, since loading a kernel waits for the whole device."""

    @functools.wraps(test)
    def twice(**fixtures):
        with contextlib.suppress(AssertionError):
            test(**fixtures)
        torch.cuda.synchronize()
        test(**fixtures)

    return twice


def eventually(condition):
    for _ in range(1000):
        if condition():
            return True
        time.sleep(0.01)
    return False


@pytest.fixture(scope="module")
def side():
    return torch.cuda.Stream()


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def cupy_side(cupy):
    return cupy.cuda.Stream(non_blocking=True)


@pytest.fixture(scope="module")
def jax():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX on a GPU")
    return jax


@pytest.fixture(autouse=True)
def _empty_pool():
    memory.release("cuda")


@every_operation
@pytest.mark.parametrize("full", [torch_full, cupy_full, foreign_full])
@rehearsed
def test_a_temporary_outlives_the_work_on_a_named_stream(name, full, side):
    shape, call = operation(name, full)
    expected = settled(call(full(shape, 2)))
    temporary = full(shape, 2)
    torch.cuda.synchronize()
    stall(side)
    result = call(temporary, stream=side)
    del temporary
    trample(full, shape)
    assert not side.query()
    assert torch.equal(settled(result), expected)


@pytest.mark.parametrize(
    ("full", "as_handle"), [(torch_full, True), (lent_full, False), (pooled_full, False)]
)
@rehearsed
def test_so_does_one_that_pytorchs_allocator_cannot_protect(full, as_handle, side):
    x, w = full(SQUARE, 2), full(SQUARE, 1)
    torch.cuda.synchronize()
    stall(side)
    result = anymul.matmul(x, w, stream=side.cuda_stream if as_handle else side)
    del x
    trample(full, SQUARE)
    assert not side.query()
    assert (settled(result) == 128).all()


@rehearsed
def test_so_does_the_copy_of_a_lazily_negated_view(side):
    w = torch_full(SQUARE, 1)
    x = torch.complex(w, 2 * w).conj().imag
    torch.cuda.synchronize()
    stall(side)
    result = anymul.matmul(x, w, stream=side)
    trample(torch_full, SQUARE)
    assert not side.query()
    assert (settled(result) == -128).all()


@pytest.mark.parametrize("full", [torch_full, cupy_full, foreign_full, pooled_full])
@rehearsed
def test_a_dropped_out_is_not_written_under_its_next_owner(full, side):
    x, out = full(SQUARE, 1), full(SQUARE, 0)
    torch.cuda.synchronize()
    stall(side)
    anymul.matmul(x, x, out=out, stream=side)
    del out
    others = trample(full, SQUARE)
    assert not side.query()
    assert all((settled(other) == -7).all() for other in others)


@every_operation
@rehearsed
def test_a_named_stream_follows_pytorchs_current_one(name, side):
    shape, call = operation(name, torch_full)
    expected, tensor = settled(call(torch_full(shape, 2))), torch_full(shape, 0)
    torch.cuda.synchronize()
    stall(torch.cuda.current_stream())
    result = call(tensor.fill_(2), stream=side)
    assert not torch.cuda.current_stream().query()
    assert torch.equal(settled(result), expected)


@rehearsed
def test_prepare_follows_pytorchs_current_stream(side):
    w = torch_full(SQUARE, 0)
    torch.cuda.synchronize()
    stall(torch.cuda.current_stream())
    weights = anymul.prepare(w.fill_(2), stream=side)
    assert (anymul.matmul(torch_full(SQUARE, 1), weights) == 128).all()


@rehearsed
def test_the_current_stream_does_not_wait_for_a_named_one(side):
    x = torch_full(SQUARE, 1)
    stall(side)
    anymul.matmul(x, x, stream=side)
    torch.cuda.current_stream().synchronize()
    assert not side.query()


@rehearsed
def test_a_pytorch_result_is_not_reused_while_the_current_stream_reads_it(side):
    x, zeros = torch_full(SQUARE, 1), torch_full(SQUARE, 0)
    torch.cuda.synchronize()
    result = anymul.matmul(x, x, stream=side)
    side.synchronize()
    stall(torch.cuda.current_stream())
    copy = result + zeros
    del result
    with torch.cuda.stream(side):
        trample(torch_full, SQUARE)
    assert (settled(copy) == 64).all()


@every_operation
@rehearsed
def test_cupys_current_stream_is_used(name, cupy_side):
    with cupy_side:
        shape, call = operation(name, cupy_full)
        expected = settled(call(kept := cupy_full(shape, 2)))
        stall(torch.cuda.default_stream())
        result = call(kept * 1)
        trample(cupy_full, shape)
        assert not torch.cuda.default_stream().query()
        assert torch.equal(settled(result), expected)


@rehearsed
def test_cupy_may_read_an_out_that_was_written_on_pytorchs_stream(side):
    x, out = torch_full(SQUARE, 1), cupy_full(SQUARE, 0)
    torch.cuda.synchronize()
    stall(side)
    with torch.cuda.stream(side):
        anymul.matmul(x, x, out=out)
    copy = out.copy()
    assert not side.query()
    assert (settled(copy) == 64).all()


@rehearsed
def test_an_array_written_on_another_stream_is_ready_for_its_consumer(side):
    x, out = pooled_full(SQUARE, 1), pooled_full(SQUARE, 0)
    stall(side)
    anymul.matmul(x, x, out=out, stream=side)
    copy = torch.from_dlpack(out).clone()
    assert not side.query()
    assert (settled(copy) == 64).all()


@pytest.mark.parametrize("consumer", ["torch", "cupy", "unknown"])
@rehearsed
def test_the_pool_does_not_reuse_an_array_that_another_stream_reads(
    consumer, side, cupy, cupy_side
):
    external = torch.cuda.ExternalStream(cupy_side.ptr)
    reader, current, from_dlpack = {
        "torch": (side, torch.cuda.stream(side), torch.from_dlpack),
        "cupy": (external, cupy_side, cupy.from_dlpack),
        "unknown": (external, torch.cuda.stream(external), torch.from_dlpack),
    }[consumer]
    array = pooled_full(SQUARE, 2)
    stall(reader)
    with current:
        copy = from_dlpack(array) * 1
    del array
    trample(pooled_full, SQUARE)
    assert not reader.query()
    assert (settled(copy) == 2).all()


@rehearsed
def test_handing_an_array_to_another_stream_does_not_wait(side):
    x = pooled_full(SQUARE, 1)
    stall(side)
    copy = torch.from_dlpack(anymul.matmul(x, x, stream=side)).clone()
    assert not side.query()
    assert (settled(copy) == 64).all()


def test_streams_that_the_caller_has_dropped_last_as_long_as_the_array(cupy):
    x = cupy_full(SQUARE, 1)
    writer, reader = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    streams = weakref.ref(writer), weakref.ref(reader)
    array = anymul.matmul(x, x, stream=writer)
    with reader:
        result = cupy.from_dlpack(array)
    del writer, reader
    assert all(stream() is not None for stream in streams)
    assert (settled(result) == 64).all()
    del array, result
    assert all(stream() is None for stream in streams)


def test_held_memory_comes_back_without_a_further_call(side):
    gc.collect()
    before = torch.cuda.memory_allocated()
    stall(side)
    anymul.project(x := foreign_full((MIB,), 1), x, 1, 1, out=x, stream=side)
    del x
    assert eventually(lambda: torch.cuda.memory_allocated() <= before)


@pytest.mark.parametrize("full", [torch_full, cupy_full])
@rehearsed
def test_nothing_is_held_on_the_current_stream(full, cupy):
    def allocated():
        return torch.cuda.memory_allocated() + cupy.get_default_memory_pool().used_bytes()

    before = allocated()
    stall(torch.cuda.default_stream())
    anymul.project(full((MIB,), 1), full((MIB,), 1), 1, 1)
    assert allocated() <= before
    assert not torch.cuda.default_stream().query()


@rehearsed
def test_a_host_far_ahead_holds_a_bounded_amount(side):
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    stall(side)
    for _ in range(64):
        anymul.project(x := foreign_full((32 * MIB,), 1), x, 1, 1, out=x, stream=side)
    assert torch.cuda.max_memory_allocated() - before < 2048 * MIB


@rehearsed
def test_a_full_pool_waits_for_the_arrays_that_are_held(side):
    memory.release("cuda")
    memory.set_limit("cuda", memory.statistics("cuda").reserved_bytes + 12 * MIB)
    try:
        array = pooled_full((2 * MIB,), 2)
        stall(side)
        with torch.cuda.stream(side):
            copy = torch.from_dlpack(array).clone()
        del array
        assert (settled(pooled_full((2 * MIB,), 5)) == 5).all()
        assert (settled(copy) == 2).all()
    finally:
        memory.set_limit("cuda", None)


@pytest.mark.parametrize("non_blocking", [False, True])
def test_cupy_captures_a_call(non_blocking, cupy):
    x, w = cupy_full(SQUARE, 1), torch_full(SQUARE, 1)
    with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
        anymul.matmul(anymul.matmul(x, w), x)
        stream.begin_capture()
        result = anymul.matmul(anymul.matmul(x, w), x)
        graph = stream.end_capture()
        x.fill(2)
        graph.launch()
        assert (cupy.from_dlpack(result) == 64 * 128 * 2).all()


@pytest.mark.parametrize("as_handle", [False, True])
def test_a_temporary_outlives_the_work_on_a_branch_of_a_graph(as_handle, side):
    x = torch_full(SQUARE, 1)
    anymul.matmul(x, x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        temporary = x * 2
        side.wait_stream(torch.cuda.current_stream())
        stall(side)
        result = anymul.matmul(temporary, x, stream=side.cuda_stream if as_handle else side)
        del temporary
        trample(torch_full, SQUARE)
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    assert (result == 128).all()


def test_a_graph_holds_tensors_only_while_it_lives(cupy, cupy_side):
    x = cupy_full(SQUARE, 1)
    anymul.matmul(x, x, stream=cupy_side)
    cupy_side.begin_capture()
    anymul.matmul(x, x, stream=cupy_side)
    graph = cupy_side.end_capture()
    memory.release("cuda")
    pool = cupy.get_default_memory_pool()
    before = pool.used_bytes()
    del x
    assert pool.used_bytes() == before
    del graph
    assert eventually(lambda: pool.used_bytes() < before)


@rehearsed
def test_tensors_released_during_a_capture_do_not_break_it(side):
    x, graph = torch_full(SQUARE, 1), torch.cuda.CUDAGraph()
    anymul.matmul(x, x)
    lent = torch.from_dlpack(anymul.matmul(Foreign(x), x, stream=side))
    temporary = torch_full(SQUARE, 1)
    storage = weakref.ref(temporary.untyped_storage())
    stall(side)
    anymul.matmul(Foreign(temporary), x, stream=side)
    del temporary
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        result = anymul.matmul(x, x)
        del lent
        released = eventually(lambda: storage() is None)
        graph.capture_end()
    graph.replay()
    assert released
    assert (result == 64).all()


@rehearsed
def test_a_temporary_of_jax_outlives_the_work(jax, side):
    def jax_full(shape, value):
        return jax.numpy.full(shape, value, "float32").block_until_ready()

    x, w = jax_full(SQUARE, 2), jax_full(SQUARE, 1)
    stall(side)
    result = anymul.matmul(x, w, stream=side)
    del x
    trample(jax_full, SQUARE)
    assert not side.query()
    assert (jax.numpy.from_dlpack(result) == 128).all()


def test_jax_may_donate_an_input_once_it_has_the_result(jax):
    add = jax.jit(lambda x, y: x + y, donate_argnums=0)
    x = jax.numpy.ones(SQUARE)
    for _ in range(2):
        stall(torch.cuda.default_stream())
        x = add(x, jax.numpy.from_dlpack(anymul.project(x, x, 1, 1)))
    assert (x == 9).all()


def test_an_array_of_jax_is_no_out(jax):
    x = jax.numpy.ones(SQUARE)
    with pytest.raises(ValueError, match="out is read-only"):
        anymul.matmul(x, x, out=jax.numpy.zeros(SQUARE))
