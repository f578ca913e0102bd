"""What the array functions ask of another library's GPU tensors. None of it needs a GPU."""

from types import SimpleNamespace

import numpy as np
import pytest
from foreign import needs_versioned_dlpack

import anymul

pytestmark = needs_versioned_dlpack

CUDA = 2
VERSIONED = {"max_version": (1, 0)}


class Producer:
    """Claims to be on a GPU, and notes each request for its memory."""

    def __init__(self, writable=True):
        self.array = np.ones((2, 2), np.float32)
        self.array.flags.writeable = writable
        self.requests = []

    def __dlpack__(self, *, stream, **options):
        self.requests.append({"stream": stream, **options})
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return CUDA, 0


class OldProducer(Producer):
    def __dlpack__(self, *, stream):
        return super().__dlpack__(stream=stream)


class CopyingProducer(Producer):
    def __dlpack__(self, **options):
        return super().__dlpack__(**options, copy=True)


def describe(x, **options):
    anymul.algorithms(anymul.matmul, x, Producer(), **options)


@pytest.mark.parametrize(
    ("stream", "number"),
    [
        pytest.param(SimpleNamespace(__cuda_stream__=lambda: (0, 64)), 64, id="protocol"),
        pytest.param(SimpleNamespace(cuda_stream=64), 64, id="older PyTorch"),
        pytest.param(SimpleNamespace(ptr=64), 64, id="CuPy 13"),
        pytest.param(SimpleNamespace(ptr=0), 1, id="CuPy 13's default"),
        pytest.param(64, 64, id="handle"),
    ],
)
def test_the_producer_hears_the_stream_and_the_version(stream, number):
    x = Producer()
    describe(x, stream=stream)
    assert x.requests == [{"stream": number, **VERSIONED}]


@pytest.mark.parametrize(("stream", "error"), [("side", TypeError), (-1, ValueError)])
def test_what_is_no_stream_is_refused(stream, error):
    with pytest.raises(error, match="stream must be a CUDA stream or its handle"):
        describe(Producer(), stream=stream)


def test_a_producer_without_versions_is_served():
    x, out = OldProducer(), OldProducer()
    describe(x, out=out, stream=64)
    assert x.requests == out.requests == [{"stream": 64}]


def test_a_read_only_input_is_taken():
    x = Producer(writable=False)
    describe(x, stream=64)
    assert x.requests == [{"stream": 64, **VERSIONED}]


@pytest.mark.parametrize("out", [Producer(writable=False), CopyingProducer()])
def test_an_out_that_writing_would_not_reach_is_refused(out):
    with pytest.raises(ValueError, match="out is read-only"):
        anymul.matmul(Producer(), Producer(), out=out)
    with pytest.raises(ValueError, match="out is read-only"):
        anymul.project(Producer(), Producer(), 1, 1, out=out)
