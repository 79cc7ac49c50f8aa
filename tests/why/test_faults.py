"""The blind trial in short: each kind of fault once, on six nodes and with a short window."""

import pytest

from cluster import PATIENCE
from faults import VERDICTS, Case
from network import Network, can_make_namespaces

pytestmark = pytest.mark.skipif(not can_make_namespaces(), reason="network namespaces need root")


@pytest.fixture(scope="module")
def network():
    # The deadline must not end a fault before a busy machine has come to the verdict.
    with Network("waits.window=2s", "peers.deadline=10min") as made:
        made.start(6)
        yield made


@pytest.mark.parametrize("seed, fault", list(enumerate(VERDICTS, 1)), ids=list(VERDICTS))
def test_the_culprit_is_named(network, seed, fault):
    case = Case(network, fault, seed)
    try:
        answers, _ = case.watch(PATIENCE, 0.2)
    finally:
        case.clear_up()
    assert case.is_right(answers[-1]), answers[-1]
    assert answers[-1]["culprit"]["reason"] and answers[-1]["next_step"]
