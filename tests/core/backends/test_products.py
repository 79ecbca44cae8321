"""Products at every edge of their tiles, against NumPy in float64."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numba.core.registry import cpu_target

from monna.backends.cpu import compiling, products


@pytest.mark.parametrize("width", [16, 17, 31, 32, 33, 48, 64, 65, 80, 96, 127])
@pytest.mark.parametrize("height", [1, 5, 6, 13])
def test_a_gathered_product_fills_just_its_own_place(height, width):
    rng = np.random.default_rng(width)
    flat, right = rng.standard_normal((2, 60), np.float32), rng.standard_normal((2, 7, width), np.float32)
    rows, columns = rng.integers(0, 30, height), rng.integers(0, 30, 7)
    around = np.full((2, height + 6, width + 32), np.nan, np.float32)
    products.gathered_product(flat, rows, columns, right, around[:, :height, :width])
    expected = np.full(around.shape, np.nan)
    expected[:, :height, :width] = flat[:, rows[:, None] + columns].astype(float) @ right
    np.testing.assert_allclose(around, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("d", [1, 9, 512, 513, 1047])
@pytest.mark.parametrize("m", [1, 2, 7])
def test_the_centred_gram(m, d):
    centre, extra, *vectors = np.random.default_rng(d).standard_normal((2 + m, d), np.float32)
    rows = np.vstack([np.array(vectors, float) - centre, extra])
    found = products.centred_gram(np.array(vectors), centre, extra[None])
    np.testing.assert_allclose(found, rows @ rows.T, rtol=0, atol=1e-6 * d + 1e-6)


def test_the_tiles_are_for_the_processor_that_numba_keeps_its_cache_for():
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    assert compiling.has_avx512() == ("+avx512f" in features.split(","))


@pytest.mark.slow
def test_the_tiles_of_a_processor_without_avx512(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    code = "import sys, pytest; from monna.backends.cpu import lanes; assert lanes.WIDE == 16; sys.exit(pytest.main())"
    chosen = ["-k", "gathered or gram or blends or fused_step_equals"]
    files = [__file__, "tests/core/backends/test_operations.py", "tests/core/training/test_gradients.py"]
    subprocess.run([sys.executable, "-c", code, *files, *chosen], env=environment, check=True)
