"""What differs between NumPy, PyTorch and other DLPack libraries: views, streams, allocation."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias, TypeVar

import numpy as np

from anymul import _core, _streams
from anymul._lifetimes import Crossing, Loan
from anymul._streams import Stream, StreamLike

TensorLike: TypeAlias = Any
"""A NumPy array, a PyTorch tensor, or any object with `__dlpack__`."""

T = TypeVar("T")

_DLPACK_CUDA = 2
_DLPACK_CUDA_MANAGED = 13
_DLPACK_VERSION = (1, 0)


class Array:
    """The result for a caller that is neither NumPy nor PyTorch: give it to `from_dlpack`."""

    def __init__(self, spec: _core.TensorSpec, stream: int) -> None:
        self.shape = tuple(spec.shape)
        self.dtype = spec.dtype
        self.device = spec.device
        self._memory = _core.Tensor(spec, stream)
        self._shared = self._memory.share(self._memory)
        self._pool_stream = stream
        # Any thread may ask for the array, and the default stream stands for each one's own.
        self._stream = 0 if stream == _streams.PER_THREAD else stream
        self._stream_owner: object = None

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        gpu, reader = _cuda_index(self), 0 if stream in (None, _streams.LEGACY) else stream
        is_ours = reader == self._pool_stream != _streams.PER_THREAD
        shared = self._shared if gpu is None or is_ours else self._lend(gpu, reader or 0)
        return shared.__dlpack__(**options)

    def _lend(self, gpu: int, reader: int) -> Any:
        """Shares the memory with another stream, whose work the pool must not overtake."""
        device = _core.Device(self.device)
        if lasting := _streams.lasting_stream(reader, gpu):
            _core.limit_held(device)
            _core.order_streams(device, self._stream, reader)
            return self._memory.share(Loan(self._memory, device, lasting))
        self._memory.share_with_all_streams()
        if reader != _streams.UNORDERED:
            # JAX comes this way, and refuses to donate an input for as long as it is held.
            _core.synchronize(device, self._stream)
            _core.release_finished(device)
        return self._shared

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, index = self._shared.__dlpack_device__()
        return kind, index

    def __repr__(self) -> str:
        return f"anymul.Array(shape={self.shape}, dtype={self.dtype}, device={self.device})"


def dtype_name(dtype: Any) -> str:
    """The library's name for a NumPy or PyTorch type."""
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    return str(np.dtype(dtype).name)


def is_torch(tensor: TensorLike) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(tensor, torch.Tensor)


def _belongs_to(tensor: TensorLike, library: str, class_name: str) -> bool:
    return isinstance(tensor, getattr(sys.modules.get(library), class_name, ()))


def _cuda_index(tensor: TensorLike) -> int | None:
    if not hasattr(tensor, "__dlpack_device__"):
        return None
    kind, index = tensor.__dlpack_device__()
    return int(index) if kind in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED) else None


def _numpy_view(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """The array itself, or a copy where C++ could not address its elements."""
    if not (array.dtype.isnative and array.flags.aligned):
        return array.astype(array.dtype.newbyteorder("="))
    return array


def _torch_view(tensor: TensorLike, name: str) -> Any:
    # Unlike `__dlpack__`, this takes parameters too, and never waits for a stream.
    try:
        return sys.modules["torch"].to_dlpack(tensor)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{name} must be a dense tensor on the CPU or a GPU: {error}") from None


def _gpu_view(tensor: TensorLike, name: str, stream: int) -> _core.Borrowed:
    """Only a versioned capsule can say that it is read-only."""
    try:
        capsule = tensor.__dlpack__(stream=stream, max_version=_DLPACK_VERSION)
    except TypeError:
        capsule = tensor.__dlpack__(stream=stream)
    return _core.Borrowed(capsule, name)


class Framework:
    """One call's array library and stream. This base serves any DLPack library.

    Each tensor of PyTorch, CuPy or anymul has a home stream, whose order protects it. Only a tensor
    away from home, or of another library, needs a `Crossing`.
    """

    _crossing: Crossing | None = None
    _on_torch_stream = False

    def __init__(
        self, gpu: int | None = None, stream: Stream = _streams.DEFAULT, named: bool = False
    ) -> None:
        self._gpu = gpu
        self._stream = stream
        self._named = named
        self.stream = stream.handle

    def view(self, tensor: TensorLike, name: str) -> Any:
        """What `_core` takes for a tensor of any library. Good for one use, through `launch`."""
        if isinstance(tensor, np.ndarray):
            return _numpy_view(tensor)
        if is_torch(tensor):
            tensor = tensor.resolve_neg()
            view = _torch_view(tensor, name)
            return view if self._on_torch_stream else self._visit_torch(tensor, view, name)
        if not hasattr(tensor, "__dlpack__"):
            raise TypeError(
                f"{name} must be a NumPy array or a DLPack tensor, not {type(tensor).__name__}"
            )
        gpu = _cuda_index(tensor)
        if gpu is None or gpu != self._gpu:  # The library refuses a mix of devices.
            return tensor
        if isinstance(tensor, Array):
            return self._visit(_core.Borrowed(tensor._shared, name), tensor._stream)
        if _belongs_to(tensor, "cupy", "ndarray"):
            view = _gpu_view(tensor, name, _streams.UNORDERED)
            return self._visit(view, _streams.cupy_stream(gpu).handle)
        view = _gpu_view(tensor, name, self.stream or _streams.LEGACY)
        self._cross().held.append(view)
        return view

    def _cross(self) -> Crossing:
        assert self._gpu is not None
        self._crossing = self._crossing or Crossing(self._gpu, self.stream)
        return self._crossing

    def _visit(self, view: _core.Borrowed, home: int) -> _core.Borrowed:
        if home != self.stream:
            crossing = self._cross()
            crossing.before.add(home)
            # A caller who names a stream wants the others to run on.
            if self._named:
                crossing.held.append(view)
            else:
                crossing.after.add(home)
        return view

    def _visit_torch(self, tensor: TensorLike, view: Any, name: str) -> Any:
        if self._gpu is None or not tensor.is_cuda or tensor.device.index != self._gpu:
            return view
        home = _streams.torch_stream(self._gpu).handle
        # PyTorch's allocator can wait by itself, but only for memory and streams of its own making.
        if (
            home != self.stream
            and _streams.is_made_by_torch(self._stream)
            and tensor.untyped_storage().resizable()
        ):
            tensor.record_stream(self._stream.owner)
            self._cross().before.add(home)
            return view
        return self._visit(_core.Borrowed(view, name), home)

    def output_view(self, out: TensorLike, name: str = "out") -> Any:
        """As `view`, for a tensor that is about to be written."""
        view = self.view(out, name)
        if isinstance(out, np.ndarray) and view is not out:
            raise ValueError(f"{name} must be aligned, and in native byte order")
        if is_torch(out):
            if out.is_neg():
                raise ValueError(f"{name} is a lazily negated view, which cannot be written")
            sys.modules["torch"].autograd.graph.increment_version(out)
        # JAX's capsules say so only from its version 0.12.
        elif _belongs_to(out, "jax", "Array") or not _core.is_writable(view):
            raise ValueError(f"{name} is read-only")
        elif isinstance(out, Array) and self._crossing and out._stream in self._crossing.before:
            self._crossing.after.add(out._stream)  # Its consumers wait for that stream alone.
        return view

    def launch(self, work: Callable[..., T], *arguments: Any) -> T:
        """Calls `work`, which queues kernels on the tensors that have been viewed."""
        if self._crossing is None:
            return work(*arguments)
        with self._crossing:
            return work(*arguments)

    def empty(self, spec: _core.TensorSpec) -> TensorLike:
        array = Array(spec, self.stream)
        array._stream_owner = self._stream.owner
        return array

    def workspace(self, size: int) -> Any:
        """A view of `size` bytes, or None to draw them from the library's pool."""
        return None


class _NumPy(Framework):
    def empty(self, spec: _core.TensorSpec) -> TensorLike:
        if spec.dtype == "bfloat16":
            raise TypeError("NumPy has no bfloat16: ask for another out_dtype")
        array = np.empty(spec.shape, spec.dtype)
        strides = tuple(stride * array.itemsize for stride in spec.strides)
        if strides == array.strides or array.size == 0:
            return array
        return np.ndarray(spec.shape, spec.dtype, array, strides=strides)


class _Torch(Framework):
    def __init__(self, tensor: TensorLike, named: Stream | None) -> None:
        self._torch = torch = sys.modules["torch"]
        self._device = device = tensor.device
        gpu = device.index if tensor.is_cuda else None
        # The public `current_stream` builds an object, and costs more than a small kernel.
        current = 0 if gpu is None else torch._C._cuda_getCurrentRawStream(gpu)
        super().__init__(gpu, named or Stream(current), named is not None)
        self._on_torch_stream = gpu is None or self.stream == current

    def _allocating(self) -> AbstractContextManager[Any]:
        """PyTorch reuses a freed block in the order of the stream that it was allocated on."""
        cuda = self._torch.cuda
        context: AbstractContextManager[Any] = cuda.stream(
            cuda.ExternalStream(self.stream, self._device)
            if self.stream
            else cuda.default_stream(self._device)
        )
        return context

    def empty(self, spec: _core.TensorSpec) -> TensorLike:
        torch, dtype = self._torch, getattr(self._torch, spec.dtype)
        if self._on_torch_stream or self._gpu is None:
            return torch.empty_strided(spec.shape, spec.strides, dtype=dtype, device=self._device)
        with self._allocating():
            out = torch.empty_strided(spec.shape, spec.strides, dtype=dtype, device=self._device)
        # The caller's own stream is the likely reader.
        if _streams.is_made_by_torch(current := _streams.torch_stream(self._gpu)):
            out.record_stream(current.owner)
        return out

    def workspace(self, size: int) -> Any:
        if self.stream == _streams.PER_THREAD:  # PyTorch takes all of these for one stream.
            return None
        with nullcontext() if self._on_torch_stream else self._allocating():
            memory = self._torch.empty(size, dtype=self._torch.uint8, device=self._device)
        return self._torch.to_dlpack(memory)


_NUMPY = _NumPy()


def _current_stream(tensor: TensorLike, gpu: int) -> Stream:
    """The stream that the caller has made current, with CuPy first for its own arrays."""
    libraries = [_streams.torch_stream, _streams.cupy_stream]
    if _belongs_to(tensor, "cupy", "ndarray"):
        libraries.reverse()
    streams = (current(gpu) for current in libraries)
    return next((stream for stream in streams if stream.handle), _streams.DEFAULT)


def framework_of(tensor: TensorLike, stream: StreamLike | None) -> Framework:
    """The library that `tensor` belongs to, on `stream` or else the current one."""
    if isinstance(tensor, np.ndarray):
        return _NUMPY
    named = None if stream is None else _streams.stream_of(stream)
    if is_torch(tensor):
        return _Torch(tensor, named)
    gpu = _cuda_index(tensor)
    if gpu is None:
        return Framework()
    return Framework(gpu, named or _current_stream(tensor, gpu), named is not None)
