#include "tests/bench/gpu_libraries.h"

#include <dlfcn.h>

#include "client/bench/watchdog.h"

static void *must(void *loaded)
{
    if (!loaded)
        fail("%s", dlerror());
    return loaded;
}

struct driver driver_load(void)
{
    void *library = must(dlopen("libcuda.so.1", RTLD_NOW));
    return (struct driver){
        .init = must(dlsym(library, "cuInit")),
        .device_name = must(dlsym(library, "cuDeviceGetName")),
        .context_retain = must(dlsym(library, "cuDevicePrimaryCtxRetain")),
        .context_set = must(dlsym(library, "cuCtxSetCurrent")),
        .allocate = must(dlsym(library, "cuMemAlloc_v2")),
        .stream_create = must(dlsym(library, "cuStreamCreate")),
        .stream_wait = must(dlsym(library, "cuStreamSynchronize")),
        .upload = must(dlsym(library, "cuMemcpyHtoDAsync_v2")),
        .download = must(dlsym(library, "cuMemcpyDtoHAsync_v2")),
    };
}

struct nccl nccl_load(const char *path)
{
    void *library = must(dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND));
    return (struct nccl){
        .version = must(dlsym(library, "ncclGetVersion")),
        .new_id = must(dlsym(library, "ncclGetUniqueId")),
        .join = must(dlsym(library, "ncclCommInitRank")),
        .all_reduce = must(dlsym(library, "ncclAllReduce")),
        .reduce_scatter = must(dlsym(library, "ncclReduceScatter")),
        .allocate = dlsym(library, "ncclMemAlloc"),
        .add_window = dlsym(library, "ncclCommWindowRegister"),
        .last_error = must(dlsym(library, "ncclGetLastError")),
        .library = library,
    };
}
