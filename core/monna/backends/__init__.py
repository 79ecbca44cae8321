"""The one seam between the simulator and the hardware. Nothing outside it asks where a tensor lies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

from monna.backends.plain import Plain, PlainOnCpu
from monna.errors import SettingError

_OFF_THE_CPU = Plain()
_chosen: ContextVar[Plain | None] = ContextVar("backend", default=None)


def for_cpu() -> Plain:
    """The backend that MONNA_KERNELS asks for. Numba is imported only if it does."""
    wish = os.environ.get("MONNA_KERNELS", "").strip().lower() or "on"
    if wish not in ("on", "off"):
        raise SettingError("MONNA_KERNELS", f"{wish!r} is not valid: expected on or off.")
    if wish == "off":
        return PlainOnCpu()
    from monna.backends.cpu.backend import Compiled

    return Compiled()


def of(tensor: Tensor) -> Plain:
    """The backend for the device that the tensor lies on."""
    if not tensor.is_cpu:
        return _OFF_THE_CPU
    return _chosen.get() or for_cpu()


@contextmanager
def kept(backend: Plain, like: Tensor) -> Iterator[None]:
    """Within this, tensors that lie where `like` does stay with `backend`, whatever the environment says by then."""
    token = _chosen.set(backend if like.is_cpu else None)
    try:
        with backend.arithmetic():
            yield
    finally:
        _chosen.reset(token)
