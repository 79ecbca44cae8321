import os
import subprocess
import sys

import numpy as np
import pytest

from monna.engine.kernels.lanes import aligned_empty, aligned_zeros

FIRST_USE = """
import numpy as np
from monna.engine.kernels.products import squared_deviations

print("ready", flush=True)
input()
print(squared_deviations(np.array([[1.0], [5.0]]), np.array([2.0]))[0], squared_deviations.stats.cache_misses.total())
"""


def test_of_two_processes_that_start_together_only_one_compiles(tmp_path):
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "text": True}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", FIRST_USE], **options, **pipes) for _ in range(2)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 2
    for process in processes:
        print(file=process.stdin, flush=True)
    assert sorted(process.communicate()[0] for process in processes) == ["10.0 0\n", "10.0 1\n"]


@pytest.mark.parametrize("allocate", [aligned_zeros, aligned_empty, aligned_empty.py_func])
def test_buffers_start_on_a_cache_line_and_end_in_spare_zeros(allocate):
    for width in range(1, 40):
        np.full(3 * width + 32, np.nan, np.float32)  # leaves freed memory that is not zero
        array = allocate((3, width), np.empty(0, np.float32))
        assert (array.shape, array.ctypes.data % 64) == ((3, width), 0)
        with_spares = np.lib.stride_tricks.as_strided(array, [array.size + 16], [4])
        assert not with_spares[0 if allocate is aligned_zeros else array.size :].any()
