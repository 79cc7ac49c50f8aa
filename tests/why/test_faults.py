"""The blind trial in short: each kind of fault once, on six nodes and with a short window."""

import pytest

from cluster import PATIENCE
from faults import VERDICTS, Case
from network import Network, can_make_namespaces

pytestmark = pytest.mark.skipif(not can_make_namespaces(), reason="network namespaces need root")


@pytest.fixture(scope="module")
def network(request):
    # The deadline must not end a fault before a busy machine has come to the verdict.
    with Network(f"waits.window={request.param}", "peers.deadline=10min") as made:
        made.start(6)
        yield made


# Lateness must show in ten steps of one window.
CASES = [("8s" if fault == "late" else "2s", seed, fault) for seed, fault in enumerate(VERDICTS, 1)]


@pytest.mark.parametrize("network, seed, fault", CASES, ids=list(VERDICTS), indirect=["network"],
                         scope="module")
def test_the_culprit_is_named(network, seed, fault):
    case = Case(network, fault, seed)
    try:
        answers, _ = case.watch(PATIENCE, 0.2)
    finally:
        case.clear_up()
    assert case.is_right(answers[-1]), answers[-1]
    assert answers[-1]["culprit"]["reason"] and answers[-1]["next_step"]
