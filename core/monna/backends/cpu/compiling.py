"""CPU loops for the steps where torch is several times slower than the hardware allows.

Numba compiles them on first use, with the LLVM in its own wheel, and caches the result. They work in blocks that stay
in the cache, and check no bounds. `backends.plain` defines what they compute.

Plain loops compile quickly. NumPy's sums, sorts and slice assignments take Numba seconds each: leave them to callers.

This is the one file that uses Numba's private interface: its compiler lock, a dispatcher's `compile`, and `_nrt`.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from llvmlite import binding
from numba.core.compiler_lock import global_compiler_lock

_compiled: Any = partial(numba.njit, error_model="numpy")


def has_avx512() -> bool:
    """Whether the processor that Numba compiles for has it: this one, unless Numba's settings name another."""
    settings: Any = numba.config
    if settings.CPU_FEATURES is not None:
        return "+avx512f" in settings.CPU_FEATURES.split(",")
    try:
        return bool(settings.ENABLE_AVX and binding.get_host_cpu_features().get("avx512f"))
    except RuntimeError:  # LLVM cannot tell on some platforms
        return False


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """One process at a time may use a kernel's cache, so the first of a sweep's workers compiles for them all.

    Numba writes a cache's index before its code, and takes no lock: another process could load the wrong code.
    Each kernel has its own lock, so that processes compile different kernels side by side. A caller's lock is taken
    before those of the kernels that it calls, and no kernels call each other in a circle, so none waits for ever.
    """
    try:
        dispatcher = _compiled(function, cache=True, nogil=True, **options)
    except RuntimeError:  # no folder is writable, so each process compiles for itself
        return _compiled(function, nogil=True, **options)
    load_or_compile = dispatcher.compile
    lock_file = Path(dispatcher.stats.cache_path, f"{function.__module__}.{function.__name__}.lock")

    # Numba takes its own lock within `compile`. Taking that one first keeps two threads from waiting for each other.
    @global_compiler_lock
    def in_turn(signature: Any) -> Any:
        # Several users may share one installation.
        with FileLock(lock_file, mode=0o666, is_singleton=True):
            return load_or_compile(signature)

    dispatcher.compile = in_turn
    return dispatcher


# For the small parts that kernels call in their loops. These allocate nothing, so they need not count references,
# which would make a training step about half as long again.
part: Any = _compiled(forceinline=True, _nrt=False)
# Sums may be regrouped into vector lanes; NaN and infinity keep their meaning.
regrouped = partial(kernel, fastmath={"reassoc", "contract"})
