"""CPU loops for the steps where torch is several times slower than the hardware allows.

Numba compiles them on first use, with the LLVM in its own wheel, and caches the result. They work in blocks that stay
in the cache, and check no bounds. Their callers hold the plain torch equivalents, which GPUs run.

Plain loops compile quickly. NumPy's sums, sorts and slice assignments take Numba seconds each, so leave them to callers.
"""

from typing import Any

import numba

_COMMON: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}

kernel: Any = numba.njit(cache=True, nogil=True, **_COMMON)
# For the small parts that kernels call in their loops: these allocate nothing, so they need not count references.
part: Any = numba.njit(forceinline=True, _nrt=False, no_cpython_wrapper=True, **_COMMON)  # type: ignore[call-overload]
# Sums may be regrouped into vector lanes; NaN and infinity keep their meaning.
regrouped: Any = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, **_COMMON)
