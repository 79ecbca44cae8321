import importlib
import multiprocessing
import sys

import numba
import numpy as np
import pytest

from monna.backends.cpu.lanes import aligned_empty, aligned_zeros

KERNEL = """
from monna.backends.cpu.compiling import kernel

@kernel
def doubled(number):
    return 2 * number
"""


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """Returns a function that imports a kernel which has never been compiled."""
    (tmp_path / "a_kernel.py").write_text(KERNEL)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda: importlib.import_module("a_kernel").doubled
    sys.modules.pop("a_kernel", None)


def test_of_two_processes_that_start_together_only_one_compiles(new_kernel):
    doubled, forking = new_kernel(), multiprocessing.get_context("fork")
    together, compilations = forking.Barrier(2), forking.Queue()

    def use():
        together.wait()
        assert doubled(2) == 4
        compilations.put(doubled.stats.cache_misses.total())

    processes = [forking.Process(target=use) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        assert process.exitcode == 0
    assert sorted(compilations.get() for _ in processes) == [0, 1]


def test_a_kernel_runs_where_no_cache_can_be_written(new_kernel, tmp_path, monkeypatch):
    # Files in the folders' places stop root too.
    for blocked in ("home", "__pycache__"):
        (tmp_path / blocked).touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    doubled = new_kernel()
    assert doubled(2) == 4
    assert doubled.stats.cache_path is None


@pytest.mark.parametrize("allocate", [aligned_zeros, aligned_empty, aligned_empty.py_func])
def test_buffers_start_on_a_cache_line_and_end_in_spare_zeros(allocate):
    for width in range(1, 40):
        np.full(3 * width + 32, np.nan, np.float32)  # leaves freed memory that is not zero
        array = allocate((3, width), np.empty(0, np.float32))
        assert array.shape == (3, width)
        assert array.ctypes.data % 64 == 0
        with_spares = np.lib.stride_tricks.as_strided(array, [array.size + 16], [4])
        assert not with_spares[0 if allocate is aligned_zeros else array.size :].any()
