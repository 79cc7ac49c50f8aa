import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "why"))
from cluster import Cluster  # noqa: E402


@pytest.fixture
def cluster():
    with Cluster() as made:
        yield made
