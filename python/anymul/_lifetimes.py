"""Keeps memory that crosses streams from being read too early, or reused too soon."""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from types import TracebackType

from anymul import _core
from anymul._streams import Stream

_POLL_SECONDS = 0.005

# Each GPU's thread, by a token that only one caller can put there. A lock would not do, since
# finalizers come here too, in the middle of any other code.
_watched: dict[str, object] = {}


def _release_in_time(device: _core.Device) -> None:
    # The caller hears of a failed GPU at its own next call.
    with contextlib.suppress(RuntimeError):
        while threading.main_thread().is_alive():
            time.sleep(_POLL_SECONDS)
            if not _core.release_finished(device):
                del _watched[str(device)]
                # Another thread may have added a hold, and found this one still watching.
                if not (_core.release_finished(device) and _claim_watch(device)):
                    return


def _claim_watch(device: _core.Device) -> bool:
    token = object()
    return _watched.setdefault(str(device), token) is token


def _hold(device: _core.Device, stream: int, tensors: list[_core.Borrowed]) -> None:
    """Keeps tensors until the stream's work so far is over. No later call is needed to end that."""
    _core.hold(device, stream, tensors)
    if _claim_watch(device):
        with contextlib.suppress(RuntimeError):  # No thread starts while Python exits.
            threading.Thread(
                target=_release_in_time, args=(device,), name="anymul release", daemon=False
            ).start()


class Crossing:
    """What a call owes to the tensors of other streams. Its work is queued inside `with`."""

    def __init__(self, gpu: int, stream: int) -> None:
        self._device = _core.Device(f"cuda:{gpu}")
        self._stream = stream
        self.before: set[int] = set()
        """Streams whose work so far comes first."""
        self.after: set[int] = set()
        """Streams whose later work waits for the call's."""
        self.held: list[_core.Borrowed] = []
        """Tensors that must outlive the call's work."""

    def __enter__(self) -> None:
        for other in self.before:
            _core.order_streams(self._device, other, self._stream)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # A call that fails may have queued some of its kernels.
        for other in self.after:
            _core.order_streams(self._device, self._stream, other)
        if self.held:
            _hold(self._device, self._stream, self.held)
            _core.limit_held(self._device)


class Loan:
    """A claim on pooled memory. When it dies, the memory stays until `reader` has caught up."""

    def __init__(self, memory: _core.Tensor, device: _core.Device, reader: Stream) -> None:
        self._memory = memory
        weakref.finalize(self, _end_loan, memory, device, reader).atexit = False


def _end_loan(memory: _core.Tensor, device: _core.Device, reader: Stream) -> None:
    if _core.is_eager(device, reader.handle):
        _hold(device, reader.handle, [_core.Borrowed(memory.share(memory), "the result")])
    else:
        memory.share_with_all_streams()
