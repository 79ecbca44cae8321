"""Whether torch can use a GPU, and how exactly it computes there."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.utils.deterministic

from monna.errors import SettingError

MODE_VARIABLE = "MONNA_GPU"


def mode() -> str:
    wish = os.environ.get(MODE_VARIABLE, "").strip().lower() or "reproducible"
    if wish not in ("reproducible", "fast"):
        raise SettingError(MODE_VARIABLE, f"{wish!r} is not valid: expected reproducible or fast.")
    return wish


def problem() -> str:
    """Why torch cannot compute on a GPU here, or nothing. It tries one sum, as a driver may fail only then."""
    if not (torch.version.cuda or torch.version.hip):
        return f"torch {torch.__version__} is built without CUDA"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(2, device="cuda").sum().item()
    except RuntimeError as error:
        return " ".join(str(error).split()).partition(". ")[0]
    return ""


@contextmanager
def arithmetic() -> Iterator[None]:
    """By torch's default, convolutions round to TF32's ten bits, and sums take their terms in any order."""
    is_fast = mode() == "fast"
    # cuBLAS reads this at its first product.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    with torch.backends.cudnn.flags(
        enabled=torch.backends.cudnn.enabled, benchmark=is_fast, deterministic=not is_fast, allow_tf32=is_fast
    ):
        settings: Any = torch.utils.deterministic
        strictness, fills = torch.get_deterministic_debug_mode(), settings.fill_uninitialized_memory
        # A layer that has no deterministic form only warns, so that its model still trains.
        torch.set_deterministic_debug_mode(max(strictness, int(not is_fast)))
        settings.fill_uninitialized_memory = False
        try:
            yield
        finally:
            torch.set_deterministic_debug_mode(strictness)
            settings.fill_uninitialized_memory = fills
