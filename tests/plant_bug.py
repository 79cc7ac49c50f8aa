"""Prints a copy of a source file with a bug planted in it."""
import sys
from pathlib import Path

BUGS = {
    # A new epoch begins while writes of the old one can still land.
    "fencing": ("lane->epoch->needs_fence", "false"),
    # The same on verbs: the receiving queue pair is left open.
    "verbs_fencing": (
        "(void)fence;",
        "if (fence && !link->in_command) { link->qp = NULL; link->connected = false; }"),
    # The receiver acknowledges a message as soon as it is described, before its data has landed.
    "acknowledgement": (
        "RECORD_ACK, receiver->delivered,",
        "RECORD_ACK, receiver->delivered + (receiver_find(receiver, receiver->delivered) &&"
        " receiver_find(receiver, receiver->delivered)->count == 1 &&"
        " receiver_find(receiver, receiver->delivered)->buffers[0].has_header &&"
        " receiver_find(receiver, receiver->delivered)->buffers[0].chunks == 1),"),
    # A signal whose write a fault has cut short is added again.
    "double_signal": ("has_moved ? WORD_WRITTEN : WORD_IN_DOUBT",
                      "has_moved ? WORD_WRITTEN : WORD_UNREAD"),
    # A new epoch writes it again, although the GPU may have reset the word since.
    "replayed_signal": ("may_have_landed ? 0 :", "may_have_landed && !count ? 0 :"),
    # A signal does not wait for the last put before it.
    "early_signal": ("order->covers = peer->in.expected;",
                     "order->covers = peer->in.expected - 1;"),
}

bug, path = sys.argv[1:]
right, wrong = BUGS[bug]
source = Path(path).read_text()
if source.count(right) != 1:
    sys.exit(f"{path} no longer has exactly one `{right}`; update {__file__}")
print(source.replace(right, wrong))
