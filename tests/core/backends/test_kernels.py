import os
import subprocess
import sys

import numpy as np
import pytest

from monna.backends.cpu.lanes import aligned_empty, aligned_zeros

FIRST_USE = """
import os
import numpy as np
from monna.backends.cpu.products import squared_deviations

squared_deviations.targetctx.refresh()
os.fork()
(total,) = squared_deviations(np.array([[1.0], [5.0]]), np.array([2.0]))
os.write(1, f"{total} {squared_deviations.stats.cache_misses.total()},".encode())
os._exit(0)
"""


def test_of_two_processes_that_start_together_only_one_compiles(tmp_path):
    empty_cache = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", FIRST_USE], env=empty_cache, text=True)
    assert printed in ("10.0 1,10.0 0,", "10.0 0,10.0 1,")


@pytest.mark.parametrize("allocate", [aligned_zeros, aligned_empty, aligned_empty.py_func])
def test_buffers_start_on_a_cache_line_and_end_in_spare_zeros(allocate):
    for width in range(1, 40):
        np.full(3 * width + 32, np.nan, np.float32)  # leaves freed memory that is not zero
        array = allocate((3, width), np.empty(0, np.float32))
        assert (array.shape, array.ctypes.data % 64) == ((3, width), 0)
        with_spares = np.lib.stride_tricks.as_strided(array, [array.size + 16], [4])
        assert not with_spares[0 if allocate is aligned_zeros else array.size :].any()
