"""NCCL's own interface, on PyTorch's tensors and current stream. For use inside a rank.

PyTorch works only with the NCCL that it was built for, but these calls work with any.
"""

import contextlib
import ctypes
import functools
import os
import types
from ctypes import byref, c_int, c_size_t, c_void_p

import torch

from ranks import LIBRARY_VARIABLE

TYPES = {torch.uint8: 1, torch.int32: 2, torch.float32: 7}
SUM = 0
IN_PROGRESS = 7
SYMMETRIC = 1


class NcclError(Exception):
    pass


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


@functools.cache
def library():
    # The bare name finds the library that PyTorch has loaded. Another must not call into that one.
    nccl = ctypes.CDLL(os.environ.get(LIBRARY_VARIABLE, "libnccl.so.2"), os.RTLD_DEEPBIND)
    nccl.ncclGetErrorString.restype = nccl.ncclGetLastError.restype = ctypes.c_char_p
    return nccl


def require(result, what):
    if result:
        kind, cause = library().ncclGetErrorString(result), library().ncclGetLastError(None)
        raise NcclError(f"{what}: {kind.decode()}: {cause.decode(errors='replace').strip()}")


def call(name, *arguments):
    require(getattr(library(), name)(*arguments), name)


def version():
    """Such as 22203 for 2.22.3."""
    code = c_int()
    call("ncclGetVersion", byref(code))
    return code.value


@contextlib.contextmanager
def allocated(count):
    """Yields a tensor of int32 from ncclMemAlloc."""
    address = c_void_p()
    call("ncclMemAlloc", byref(address), c_size_t(4 * count))
    memory = types.SimpleNamespace(__cuda_array_interface__={
        "shape": (count,), "typestr": "<i4", "data": (address.value, False), "version": 2})
    tensor = torch.as_tensor(memory, device="cuda")
    assert tensor.data_ptr() == address.value, "PyTorch made a copy"
    yield tensor
    torch.cuda.synchronize()
    call("ncclMemFree", address)


def start_of(tensor):
    return c_void_p(tensor.data_ptr())


def elements_of(tensor):
    return c_size_t(tensor.numel()), TYPES[tensor.dtype]


class Communicator:
    """Of both ranks. A collective only starts; `wait` or a synchronization sees it end."""

    def __init__(self, rank):
        if rank.number == 0:
            unique = UniqueId()
            call("ncclGetUniqueId", byref(unique))
            rank.peer.send(bytes(unique))
        else:
            unique = UniqueId.from_buffer_copy(rank.peer.recv())
        self.address = c_void_p()
        call("ncclCommInitRank", byref(self.address), 2, unique, rank.number)

    def register(self, tensor):
        handle = c_void_p()
        call("ncclCommRegister", self.address, start_of(tensor), c_size_t(tensor.nbytes),
             byref(handle))
        return handle

    @contextlib.contextmanager
    def registered(self, tensor):
        """After an exception the registration is left to `abort`."""
        handle = self.register(tensor)
        yield
        torch.cuda.synchronize()
        call("ncclCommDeregister", self.address, handle)

    @contextlib.contextmanager
    def window(self, tensor):
        """Yields the window, whose value is None if nothing carries one-sided traffic."""
        window = c_void_p()
        call("ncclCommWindowRegister", self.address, start_of(tensor), c_size_t(tensor.nbytes),
             byref(window), SYMMETRIC)
        yield window
        torch.cuda.synchronize()
        if window:
            call("ncclCommWindowDeregister", self.address, window)

    def put_signal(self, source, peer, window, offset):
        self._start("ncclPutSignal", start_of(source), *elements_of(source), peer, window,
                    c_size_t(offset), 0, 0, 0)

    def signal(self, peer):
        self._start("ncclSignal", peer, 0, 0, 0)

    def wait_signal(self, peer, count=1):
        self._start("ncclWaitSignal", 1, (c_int * 4)(count, peer, 0, 0))

    def _start(self, name, *arguments):
        call(name, *arguments, self.address, c_void_p(torch.cuda.current_stream().cuda_stream))

    def all_reduce(self, source, target):
        self._start("ncclAllReduce", start_of(source), start_of(target), *elements_of(source), SUM)

    def broadcast(self, buffer, root):
        self._start("ncclBroadcast", start_of(buffer), start_of(buffer), *elements_of(buffer), root)

    def all_gather(self, part, target):
        self._start("ncclAllGather", start_of(part), start_of(target), *elements_of(part))

    def reduce_scatter(self, source, part):
        self._start("ncclReduceScatter", start_of(source), start_of(part), *elements_of(part), SUM)

    def exchange(self, sends, receives):
        """Each is a tensor for each of some ranks, by number."""
        call("ncclGroupStart")
        for name, tensors in (("ncclSend", sends), ("ncclRecv", receives)):
            for peer, tensor in tensors.items():
                self._start(name, start_of(tensor), *elements_of(tensor), peer)
        call("ncclGroupEnd")

    def wait(self):
        """Raises NcclError if the network fails meanwhile."""
        while not torch.cuda.current_stream().query():
            state = c_int()
            call("ncclCommGetAsyncError", self.address, byref(state))
            if state.value != IN_PROGRESS:
                require(state.value, "waiting")

    def destroy(self):
        call("ncclCommDestroy", self.address)

    def abort(self):
        call("ncclCommAbort", self.address)
