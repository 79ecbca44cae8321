import pytest

from tests.sweeps.hosts.network import Network, require


@pytest.fixture
def network(project):
    require()
    network = Network(project)
    yield network
    network.close()
