"""What the ranks run. A workload takes a Rank, and raises if a result is wrong."""

import contextlib
import itertools
import os
import time

import torch
import torch.distributed as dist

import collectives
import libnccl
from collectives import POISON, require_equal, total, values
from rig import MIB

# Elements before and after a collective's buffer, which it must leave alone.
MARGIN = 1024
EXPANDABLE_SEGMENT = 20 * MIB
STEPS_IN_A_STRETCH = 4
STUCK_SECONDS = 60


def _use_gpu():
    device = torch.device("cuda", 0)
    torch.cuda.set_device(device)
    # NCCL's own calls need the context, which PyTorch makes only on first use.
    torch.zeros(1, device=device)
    return device


@contextlib.contextmanager
def communicator_of(rank):
    device = _use_gpu()
    nccl = libnccl.Communicator(rank)
    yield nccl, device
    rank.step("destroying the communicator")
    nccl.destroy()


@contextlib.contextmanager
def _process_group(rank):
    device = _use_gpu()
    store = dist.FileStore(str(rank.directory / "store"), rank.count)
    dist.init_process_group("nccl", store=store, rank=rank.number, world_size=rank.count,
                            device_id=device)
    yield device
    rank.step("destroying the process group")
    dist.destroy_process_group()


def captured(start):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        start()
    return graph


def _check_collective(rank, nccl, collective, buffers, size, salts, replays):
    count = size // 4
    if collective in collectives.NEED_EVEN_COUNT:
        count += count % 2
    # Sizes that are no power of two also get a buffer that is not aligned.
    first = MARGIN - (3 if size & (size - 1) else 0)
    source, target = (buffer[first:first + count] for buffer in buffers)
    surroundings = buffers[1][:first + count + MARGIN]

    graph = None
    for repeat in range(1 + replays):
        rank.step(f"{collective.__name__} of {size} bytes{', replayed' if repeat else ''}")
        surroundings.fill_(POISON)
        start, result, expected = collective(rank, nccl, source, target, next(salts))
        # After a rank has been the root of a registered broadcast, NCCL posts its next receive
        # without waiting for the stream, and the data could land before the poison does.
        torch.cuda.synchronize()
        if repeat:
            graph = graph or captured(start)
            graph.replay()
        else:
            start()
        torch.cuda.synchronize()
        require_equal(result, expected)
        margins = torch.cat([surroundings[:first], surroundings[first + len(result):]])
        require_equal(margins, torch.full_like(margins, POISON))
    if graph:
        # NCCL keeps a communicator for as long as one of its graphs lives.
        graph.reset()


def every_collective(rank, sizes, memory="pytorch", register=False, replays=0):
    """`memory` is pytorch, expandable or nccl. With `replays`, also runs each in a CUDA graph."""
    if memory == "expandable":
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    with communicator_of(rank) as (nccl, device), contextlib.ExitStack() as stack:
        rank.step("allocating")
        count = max(sizes) // 4 + 2 * MARGIN + 1
        if memory == "expandable":
            # Where only one end of a send spans segments, NCCL 2.28 cuts the two ends differently
            # and fails. So both buffers begin a segment.
            count += -count % (EXPANDABLE_SEGMENT // 4)
        buffers = [stack.enter_context(libnccl.allocated(count)) if memory == "nccl"
                   else torch.empty(count, dtype=torch.int32, device=device) for _ in range(2)]
        if memory == "expandable":
            assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
        for buffer in buffers if register else []:
            stack.enter_context(nccl.registered(buffer))
        salts = itertools.count()
        for size, collective in itertools.product(sizes, collectives.ALL):
            _check_collective(rank, nccl, collective, buffers, size, salts, replays)
        rank.step("releasing the buffers")


def one_all_reduce(rank, size, pause=False):
    """With `pause`, waits for the check's word before it lets go of anything."""
    with communicator_of(rank) as (nccl, device):
        rank.step(f"all_reduce of {size} bytes")
        buffer = torch.empty(size // 4, dtype=torch.int32, device=device)
        start, result, expected = collectives.all_reduce(rank, nccl, None, buffer, 0)
        start()
        torch.cuda.synchronize()
        require_equal(result, expected)
        if pause:
            _pause(rank)


def wrong_elements(rank, size):
    """Returns how many elements of one all-reduce are wrong."""
    with communicator_of(rank) as (nccl, device):
        rank.step(f"all_reduce of {size} bytes")
        buffer = torch.empty(size // 4, dtype=torch.int32, device=device)
        start, result, expected = collectives.all_reduce(rank, nccl, None, buffer, 0)
        start()
        return (result != expected).sum().item()


def odd_lengths(rank, sizes):
    with communicator_of(rank) as (nccl, device):
        for size in sizes:
            rank.step(f"broadcast of {size} bytes")
            expected = torch.arange(1, size + 2, device=device).remainder(251).to(torch.uint8)
            expected[size] = 255
            buffer = expected.clone()
            if rank.number:
                buffer[:size] = 255
            nccl.broadcast(buffer[:size], 0)
            require_equal(buffer, expected)


def free_during_a_collective(rank):
    """cudaFree holds up the process's other CUDA calls until NCCL's kernel has ended."""
    with communicator_of(rank) as (nccl, device):
        buffer = torch.empty(2, dtype=torch.int32, device=device)
        for salt in range(3):
            rank.step("freeing memory while an all-reduce waits")
            torch.empty(64 * MIB, device=device)
            start, result, expected = collectives.all_reduce(rank, nccl, None, buffer, salt)
            time.sleep(0.2 * rank.number)
            start()
            torch.cuda.empty_cache()
            require_equal(result, expected)


def _pause(rank):
    rank.step("paused for the check")
    rank.check.send(None)
    rank.check.recv()


def _checked_all_reduce(rank, communicator, buffer, salt):
    """From one half to the other, since NCCL hands over no buffer that it reduces in place."""
    source, target = buffer.chunk(2)
    source.copy_(values(rank.number, source, salt))
    communicator.all_reduce(source, target)
    communicator.wait()
    require_equal(target, total(source, salt))


def churn(rank, rounds, pause_after):
    """Creates, registers, transfers and destroys, and pauses after the given rounds."""
    _use_gpu()
    for number in range(1, rounds + 1):
        rank.step(f"round {number}")
        communicator = libnccl.Communicator(rank)
        with libnccl.allocated(MIB) as buffer, communicator.registered(buffer):
            for salt in (2 * number, 2 * number + 1):
                _checked_all_reduce(rank, communicator, buffer, salt)
        communicator.destroy()
        if number in pause_after:
            _pause(rank)


def meet(rank):
    rank.peer.send(None)
    rank.peer.recv()


def abort_and_rebuild(rank, rounds):
    """Aborts with its buffer still registered. Returns how often an address came again."""
    _use_gpu()
    addresses = []
    for number in range(rounds):
        rank.step(f"round {number}")
        communicator = libnccl.Communicator(rank)
        with libnccl.allocated(4 * MIB) as buffer:
            addresses.append(buffer.data_ptr())
            communicator.register(buffer)
            for salt in (2 * number, 2 * number + 1):
                _checked_all_reduce(rank, communicator, buffer, salt)
            meet(rank)
            # In two rounds of three, one rank is in a collective that the other never joins.
            if number % 3 == rank.number:
                communicator.all_reduce(*buffer.chunk(2))
                time.sleep(0.05)
            meet(rank)
            communicator.abort()
    return rounds - len(set(addresses))


def exchange_with_one_end_registered(rank, sizes):
    """Returns False, having done nothing, if this NCCL does not allow that."""
    if libnccl.version() >= 22400:
        return False
    with communicator_of(rank) as (nccl, _), libnccl.allocated(16 * MIB) as buffer:
        with nccl.registered(buffer) if rank.number == 0 else contextlib.nullcontext():
            for salt, size in enumerate(sizes):
                rank.step(f"send_recv of {size} bytes")
                source, target = (half[:size // 4] for half in buffer.chunk(2))
                start, result, expected = collectives.send_recv(rank, nccl, source, target, salt)
                torch.cuda.synchronize()
                start()
                nccl.wait()
                require_equal(result, expected)
    return True


def reduce_until_error(rank):
    """Tells the check once data flows. Returns the error that ended it."""
    buffer = torch.zeros(16 * MIB, dtype=torch.int32, device=_use_gpu())
    communicator = libnccl.Communicator(rank)
    try:
        with communicator.registered(buffer):
            _checked_all_reduce(rank, communicator, buffer, 0)
            rank.step("reducing until the other rank dies")
            rank.check.send(None)
            while True:
                communicator.all_reduce(*buffer.chunk(2))
                communicator.wait()
    except libnccl.NcclError as error:
        rank.step(f"aborting after {error}")
        communicator.abort()
        return str(error)


def _model(device):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(256, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 1024),
              torch.nn.Tanh(), torch.nn.Linear(1024, 16)]
    return torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).to(device),
                                                     bucket_cap_mb=1)


def train(rank, stretches, disturbances=0):
    """Returns the loss at each step. A sum of two has no order, so runs agree to the last bit.

    For each disturbance, rank 0 tells the check as a stretch of steps begins, and trains on while
    the check acts. It waits for the check's answer only at the end of that stretch.
    """
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    with _process_group(rank) as device:
        model = _model(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        generator = torch.Generator().manual_seed(1 + rank.number)
        losses = []
        for stretch in range(stretches):
            disturbing = rank.number == 0 and 0 < stretch <= disturbances
            if disturbing:
                rank.check.send(None)
            for _ in range(STEPS_IN_A_STRETCH):
                rank.step(f"step {len(losses)}")
                inputs = torch.randn(64, 256, generator=generator).to(device)
                optimizer.zero_grad()
                loss = torch.nn.functional.mse_loss(model(inputs), inputs[:, :16].sin())
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
            if disturbing:
                rank.check.recv()
        torch.cuda.synchronize()
    return losses


def step_until_killed(rank):
    """Tells the check once it steps. The check may then send "skip", or seconds to be late by."""
    with _process_group(rank) as device:
        gradients, lateness = torch.zeros(MIB // 4, device=device), 0
        for step in itertools.count():
            rank.step(f"step {step}", STUCK_SECONDS)
            if step == STEPS_IN_A_STRETCH:
                rank.check.send(None)
            if rank.check.poll():
                lateness = rank.check.recv()
            time.sleep(STUCK_SECONDS if lateness == "skip" else lateness)
            dist.all_reduce(gradients)
            torch.cuda.synchronize()
