import pytest

from cluster import Cluster


@pytest.fixture
def cluster():
    with Cluster("waits.window=2s") as made:
        yield made
