import pytest
import torch
from hypothesis import HealthCheck, settings

import monna

torch.set_num_threads(1)
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True, scope="module")
def _no_plugins_left_over():
    yield
    monna.plugins.use([])


def pytest_collection_modifyitems(items):
    """Each of the two workers takes half of the list, so deal the files with long tests to the front of each half."""
    fronts = [
        [item for item in items if item.path.stem in names]
        for names in (("test_cluster", "test_quickstart", "test_growth"), ("test_interruptions", "test_as_a_user"))
    ]
    rest = [item for item in items if not any(item in front for front in fronts)]
    middle = max(0, len(items) // 2 - len(fronts[0]))
    items[:] = fronts[0] + rest[:middle] + fronts[1] + rest[middle:]
