"""Each collective on two ranks, with data in which every element differs. For use inside a rank.

Each function takes the rank, two buffers of one size and a salt for the data. It fills its input,
and returns what starts the collective, where the result goes, and what that must be.
"""

import torch
import torch.distributed as dist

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


def all_reduce(rank, source, target, salt):
    target.copy_(values(rank.number, target, salt))
    return lambda: dist.all_reduce(target), target, total(target, salt)


def broadcast(rank, source, target, salt):
    root = len(target) % 2
    expected = values(root, target, salt)
    if rank.number == root:
        target.copy_(expected)
    return lambda: dist.broadcast(target, root), target, expected


def all_gather(rank, source, target, salt):
    part = source[:len(source) // 2]
    part.copy_(values(rank.number, part, salt))
    expected = torch.cat([values(number, part, salt) for number in (0, 1)])
    return lambda: dist.all_gather_into_tensor(target, part), target, expected


def reduce_scatter(rank, source, target, salt):
    part = target[:len(target) // 2]
    source.copy_(values(rank.number, source, salt))
    expected = total(source, salt).chunk(2)[rank.number]
    return lambda: dist.reduce_scatter_tensor(part, source), part, expected


def all_to_all(rank, source, target, salt):
    source.copy_(values(rank.number, source, salt))
    expected = torch.cat([values(number, source, salt).chunk(2)[rank.number] for number in (0, 1)])
    return lambda: dist.all_to_all_single(target, source), target, expected


def send_recv(rank, source, target, salt):
    def exchange():
        for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, source, rank.other),
                                            dist.P2POp(dist.irecv, target, rank.other)]):
            work.wait()

    source.copy_(values(rank.number, source, salt))
    return exchange, target, values(rank.other, target, salt)


ALL = (all_reduce, broadcast, all_gather, reduce_scatter, all_to_all, send_recv)
# These cut the buffer into a part for each rank.
NEED_EVEN_COUNT = (all_gather, reduce_scatter, all_to_all)
