// Kernels that put, signal, get and flush through NCCL's device API, for one_sided.py.
#include <nccl.h>
#include <nccl_device.h>

static ncclDevComm communicator;

// Each rank puts its first part into the other's second, and then gets that back into its third.
__global__ void exchange(ncclDevComm comm, ncclWindow_t window, size_t part, size_t size,
                         int context, uint64_t round)
{
    ncclGin gin{comm, context};
    ncclTeam world = ncclTeamWorld(comm);
    int peer = 1 - comm.rank;
    gin.put(world, peer, window, part, window, 0, size);
    gin.signal(world, peer, ncclGin_StrongSignalAdd{0, 3});
    gin.waitSignal(ncclCoopThread(), 0, 3 * round);
    gin.put(world, peer, window, 0, window, 0, 0, ncclGin_StrongSignalInc{1});
    gin.waitSignal(ncclCoopThread(), 1, round);
    gin.get(world, peer, window, part, window, 2 * part, size);
    gin.flush(ncclCoopThread());
    if (gin.readSignal(0) != 3 * round)
        __trap();
}

// The caller passes NCCL's calls, since this library links to no NCCL.
extern "C" int begin(decltype(&ncclDevCommCreate) create, ncclComm_t comm, int contexts)
{
    ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
    needs.ginContextCount = contexts;
    needs.ginSignalCount = 2;
    needs.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
    return create(comm, &needs, &communicator);
}

extern "C" int launch(ncclWindow_t window, size_t part, size_t size, int context, uint64_t round,
                      cudaStream_t stream)
{
    exchange<<<1, 1, 0, stream>>>(communicator, window, part, size, context, round);
    return cudaGetLastError();
}

extern "C" int end(decltype(&ncclDevCommDestroy) destroy, ncclComm_t comm)
{
    return destroy(comm, &communicator);
}
