"""Whether torch can use a GPU, how exactly it computes there, and which errors are the GPU's."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.utils.deterministic

from monna.backends import precision
from monna.errors import SettingError

MODE_VARIABLE = "MONNA_GPU"

# The GPU's libraries fail with a plain RuntimeError.
_FAULT = re.compile(
    r"\b(cuda|cuda driver|hip|cudnn|cudnn frontend|cufft|cusolver|miopen) error\b"
    r"|\b(cublas|cudnn|cusolver|cusparse|hipblas)_status_"
    r"|unable to find an engine to execute|unable to find a valid cudnn algorithm",
    re.IGNORECASE,
)
_SHORTAGE = re.compile(r"out of memory|_alloc(ation)?_failed|busy or unavailable", re.IGNORECASE)
# Among equal values these may name any index, but their values are always the same.
_HARMLESS = "(median CUDA with indices output|kthvalue CUDA) does not have a deterministic implementation"


def mode() -> str:
    wish = os.environ.get(MODE_VARIABLE, "").strip().lower() or "reproducible"
    if wish not in ("reproducible", "fast"):
        raise SettingError(MODE_VARIABLE, f"{wish!r} is not valid: expected reproducible or fast.")
    return wish


def problem(index: int = 0) -> str:
    """Why torch cannot compute on that GPU, or nothing. It tries one sum, as a driver may fail only then."""
    if not (torch.version.cuda or torch.version.hip):
        return f"torch {torch.__version__} is built without CUDA"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(2, device=f"cuda:{index}").sum().item()
    except RuntimeError as error:
        return " ".join(str(error).strip().partition("\n")[0].split()).partition(". ")[0]
    return ""


def is_fault(error: BaseException) -> bool:
    """Whether the device has failed. That says nothing of the code that ran, so no fallback may follow from it."""
    if isinstance(error, torch.OutOfMemoryError | torch.AcceleratorError):
        return True
    return isinstance(error, RuntimeError) and bool(_FAULT.search(str(error)))


def means_no_room(fault: str) -> bool:
    """Whether the text of a fault, or of a `problem`, says that the GPU is full or taken, and not broken."""
    return bool(_SHORTAGE.search(fault))


@contextmanager
def arithmetic() -> Iterator[None]:
    """By torch's default, convolutions round to TF32, and sums take their terms in any order."""
    is_fast = mode() == "fast"
    # cuBLAS reads this at its first product.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    _ignore_harmless_warnings()
    with precision.full_products(), precision.convolutions(allow_tf32=is_fast), _algorithms(is_fast):
        yield


@contextmanager
def _algorithms(is_fast: bool) -> Iterator[None]:
    cudnn: Any = torch.backends.cudnn
    settings: Any = torch.utils.deterministic
    before = cudnn.benchmark, cudnn.deterministic, settings.fill_uninitialized_memory
    strictness = torch.get_deterministic_debug_mode()
    cudnn.benchmark, cudnn.deterministic, settings.fill_uninitialized_memory = is_fast, not is_fast, False
    # A layer that has no deterministic form only warns, so that its model still trains.
    torch.set_deterministic_debug_mode(max(strictness, int(not is_fast)))
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(strictness)
        cudnn.benchmark, cudnn.deterministic, settings.fill_uninitialized_memory = before


def _ignore_harmless_warnings() -> None:
    """The filter stays, since each change of the filters makes Python repeat the warnings that it has shown."""
    if not any(getattr(message, "pattern", None) == _HARMLESS for _, message, *_ in warnings.filters):
        warnings.filterwarnings("ignore", _HARMLESS)
