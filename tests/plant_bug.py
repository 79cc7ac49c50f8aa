"""Prints a copy of one of the daemon's source files with a bug planted in it."""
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
}

bug, path = sys.argv[1:]
right, wrong = BUGS[bug]
source = Path(path).read_text()
if source.count(right) != 1:
    sys.exit(f"{path} no longer has exactly one `{right}`; update {__file__}")
print(source.replace(right, wrong))
