"""Each collective on two ranks, with data in which every element differs. For use inside a rank.

Each function takes the rank, its communicator, two buffers of one size and a salt for the data. It
fills its input, and returns what starts the collective, where the result goes, and what that must
be.
"""

import torch

POISON = -1


def values(rank_number, like, salt):
    """They have 30 bits, so the sum of two is exact and none is POISON."""
    index = torch.arange(like.numel(), dtype=torch.int32, device=like.device)
    return index.mul_(40503).add_(1000003 * salt + 7919 * rank_number).bitwise_and_((1 << 30) - 1)


def total(like, salt):
    return values(0, like, salt) + values(1, like, salt)


def require_equal(result, expected):
    if not torch.equal(result, expected):
        wrong = (result != expected).nonzero().flatten()
        first = wrong[0].item()
        raise AssertionError(f"{len(wrong)} of {len(result)} elements are wrong; element {first} "
                             f"is {result[first].item()}, not {expected[first].item()}")


def all_reduce(rank, nccl, source, target, salt):
    target.copy_(values(rank.number, target, salt))
    return lambda: nccl.all_reduce(target, target), target, total(target, salt)


def broadcast(rank, nccl, source, target, salt):
    root = len(target) % 2
    expected = values(root, target, salt)
    if rank.number == root:
        target.copy_(expected)
    return lambda: nccl.broadcast(target, root), target, expected


def all_gather(rank, nccl, source, target, salt):
    part = source[:len(source) // 2]
    part.copy_(values(rank.number, part, salt))
    expected = torch.cat([values(number, part, salt) for number in (0, 1)])
    return lambda: nccl.all_gather(part, target), target, expected


def reduce_scatter(rank, nccl, source, target, salt):
    part = target[:len(target) // 2]
    source.copy_(values(rank.number, source, salt))
    expected = total(source, salt).chunk(2)[rank.number]
    return lambda: nccl.reduce_scatter(source, part), part, expected


def all_to_all(rank, nccl, source, target, salt):
    source.copy_(values(rank.number, source, salt))
    expected = torch.cat([values(number, source, salt).chunk(2)[rank.number] for number in (0, 1)])
    sends, receives = (dict(enumerate(buffer.chunk(2))) for buffer in (source, target))
    return lambda: nccl.exchange(sends, receives), target, expected


def send_recv(rank, nccl, source, target, salt):
    source.copy_(values(rank.number, source, salt))
    expected = values(rank.other, target, salt)
    return lambda: nccl.exchange({rank.other: source}, {rank.other: target}), target, expected


ALL = (all_reduce, broadcast, all_gather, reduce_scatter, all_to_all, send_recv)
# These cut the buffer into a part for each rank.
NEED_EVEN_COUNT = (all_gather, reduce_scatter, all_to_all)
