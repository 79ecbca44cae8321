"""CPU loops for the steps where torch is several times slower than the hardware allows.

Numba compiles them on first use, with the LLVM in its own wheel, and caches the result. They work in blocks that stay
in the cache, and check no bounds. Their callers hold the plain torch equivalents, which GPUs run.
"""

from typing import Any

import numba

kernel: Any = numba.njit(cache=True, nogil=True, error_model="numpy")
# For the small parts that kernels call in their loops: these allocate nothing, so they need not count references.
part: Any = numba.njit(error_model="numpy", forceinline=True, _nrt=False)  # type: ignore[call-overload]
# Sums may be regrouped into vector lanes; NaN and infinity keep their meaning.
regrouped: Any = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
