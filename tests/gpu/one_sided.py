"""Workloads of NCCL's one-sided calls. Each takes a Rank, and raises if a result is wrong."""

import contextlib
import ctypes
import itertools
import threading
import time
from ctypes import c_size_t, c_uint64, c_void_p

import torch

import libnccl
from collectives import require_equal, values
from rig import MIB
from workloads import captured, communicator_of, meet

PART = 16 * MIB
SIZES = (1, 7, 8, 257, 64 * 1024, MIB + 3, PART)
CONTEXTS = 2


@contextlib.contextmanager
def _window(rank):
    """Yields the communicator, the window, and its three parts as bytes."""
    with communicator_of(rank) as (nccl, _), libnccl.allocated(3 * PART // 4) as buffer:
        rank.step("registering the window")
        with nccl.window(buffer) as window:
            yield nccl, window, buffer.view(torch.uint8).chunk(3)
            meet(rank)


def _bytes_of(number, like, salt):
    return values(number, like, salt).remainder(251).to(torch.uint8)


def _prepare(rank, parts, size, salt):
    """Returns once both ranks have filled their first part and poisoned the others."""
    parts[0][:size] = _bytes_of(rank.number, parts[0][:size], salt)
    parts[1].fill_(255)
    parts[2].fill_(255)
    torch.cuda.synchronize()
    meet(rank)


def _require_part(part, size, number, salt):
    require_equal(part[:size], _bytes_of(number, part[:size], salt))
    require_equal(part[size:], torch.full_like(part[size:], 255))


def _get_in_the_way():
    """cudaFree, and a kernel's first launch, both wait for the kernels that are running."""
    torch.cuda.set_device(0)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.empty(64 * MIB, device="cuda").erfinv_()
        torch.cuda.empty_cache()


def _rounds(rank, laps):
    """Yields a size and a salt. Rank 0 tells the check of each lap, and may then lose a daemon."""
    salts = itertools.count()
    for _ in range(laps):
        if laps > 1 and rank.number == 0:
            rank.check.send(None)
        for size in SIZES:
            rank.step(f"{size} bytes")
            yield size, next(salts)
        if laps > 1 and rank.number == 0:
            rank.check.recv()


def _finish(rank, salt, start):
    """In the first round, rank 1 comes late, and rank 0's other thread gets in the way."""
    time.sleep(0.3 * (salt == 0 and rank.number == 1))
    start()
    if salt == 0 and rank.number == 0:
        other = threading.Thread(target=_get_in_the_way)
        other.start()
        other.join()
    torch.cuda.synchronize()


def host_calls(rank, laps=1):
    with _window(rank) as (nccl, window, parts):
        assert window, "the window is NULL"
        for size, salt in _rounds(rank, laps):
            def start():
                nccl.put_signal(parts[0][:size], rank.other, window, PART)
                nccl.signal(rank.other)
                nccl.wait_signal(rank.other, 2)

            _prepare(rank, parts, size, salt)
            _finish(rank, salt, start)
            _require_part(parts[1], size, rank.other, salt)
            graph = captured(start)
            for replay in (salt + 1000, salt + 2000):
                _prepare(rank, parts, size, replay)
                _finish(rank, replay, graph.replay)
                _require_part(parts[1], size, rank.other, replay)
            graph.reset()


def kernels(rank, library, laps=1):
    built = ctypes.CDLL(library)
    with _window(rank) as (nccl, window, parts):
        libnccl.require(built.begin(libnccl.library().ncclDevCommCreate, nccl.address, CONTEXTS),
                        "ncclDevCommCreate")
        for size, salt in _rounds(rank, laps):
            def start():
                assert not built.launch(window, c_size_t(PART), c_size_t(size), salt % CONTEXTS,
                                        c_uint64(salt // CONTEXTS + 1),
                                        c_void_p(torch.cuda.current_stream().cuda_stream))

            _prepare(rank, parts, size, salt)
            _finish(rank, salt, start)
            meet(rank)
            _require_part(parts[1], size, rank.other, salt)
            _require_part(parts[2], size, rank.number, salt)
        libnccl.require(built.end(libnccl.library().ncclDevCommDestroy, nccl.address),
                        "ncclDevCommDestroy")


def reduce_scatter(rank, size):
    """Of floats, which is what NCCL reduces over GIN. Returns whether it had a window."""
    with _window(rank) as (nccl, window, parts):
        source, target = (part.view(torch.float32) for part in parts[:2])
        source, target = source[:size // 4], target[:size // 8]
        source.copy_(values(rank.number, source, 0).remainder(1000))
        rank.step("reduce_scatter")
        nccl.reduce_scatter(source, target)
        torch.cuda.synchronize()
        expected = sum(values(number, source, 0).remainder(1000) for number in (0, 1))
        require_equal(target, expected.chunk(2)[rank.number].float())
        return bool(window)
