"""The calls of PyTorch's own copy of NCCL that PyTorch does not offer. For use inside a rank."""

import contextlib
import ctypes
import functools
import types
from ctypes import byref, c_int, c_size_t, c_void_p

import torch

INT32, SUM = 2, 0
IN_PROGRESS = 7


class NcclError(Exception):
    pass


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


@functools.cache
def library():
    # The loader answers with the library of this name that PyTorch has loaded.
    nccl = ctypes.CDLL("libnccl.so.2")
    nccl.ncclGetErrorString.restype = nccl.ncclGetLastError.restype = ctypes.c_char_p
    return nccl


def require(result, what):
    if result:
        kind, cause = library().ncclGetErrorString(result), library().ncclGetLastError(None)
        raise NcclError(f"{what}: {kind.decode()}: {cause.decode(errors='replace').strip()}")


def call(name, *arguments):
    require(getattr(library(), name)(*arguments), name)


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


class Communicator:
    def __init__(self, address):
        self.address = c_void_p(address)

    @classmethod
    def of_pytorch(cls):
        return cls(torch.distributed.group.WORLD._get_backend(torch.device("cuda"))._comm_ptr())

    @classmethod
    def join(cls, rank):
        if rank.number == 0:
            unique = UniqueId()
            call("ncclGetUniqueId", byref(unique))
            rank.peer.send(bytes(unique))
        else:
            unique = UniqueId.from_buffer_copy(rank.peer.recv())
        address = c_void_p()
        call("ncclCommInitRank", byref(address), 2, unique, rank.number)
        return cls(address.value)

    @contextlib.contextmanager
    def registered(self, tensor):
        """After an exception the registration is left to `abort`."""
        handle = c_void_p()
        call("ncclCommRegister", self.address, c_void_p(tensor.data_ptr()),
             c_size_t(tensor.nbytes), byref(handle))
        yield
        torch.cuda.synchronize()
        call("ncclCommDeregister", self.address, handle)

    def all_reduce(self, source, target):
        """Sums int32 and waits. Raises NcclError if the network fails meanwhile."""
        stream = torch.cuda.current_stream()
        call("ncclAllReduce", c_void_p(source.data_ptr()), c_void_p(target.data_ptr()),
             c_size_t(source.numel()), INT32, SUM, self.address, c_void_p(stream.cuda_stream))
        while not stream.query():
            state = c_int()
            call("ncclCommGetAsyncError", self.address, byref(state))
            if state.value != IN_PROGRESS:
                require(state.value, "all-reduce")

    def destroy(self):
        call("ncclCommDestroy", self.address)

    def abort(self):
        call("ncclCommAbort", self.address)
