/* The part of the CUDA driver's interface that sharing GPU memory needs, loaded at run time so that
 * building needs no toolkit. Any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    CUDA_OK = 0,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_NOT_READY = 600,
    CUDA_NOT_SUPPORTED = 801,
    CUDA_UUID_SIZE = 16,
    CUDA_HANDLE_POSIX_FD = 1,
    CUDA_RANGE_DMABUF_FD = 1,
    CUDA_RANGE_OVER_PCIE = 1,
    CUDA_DEVICE_HAS_DMABUF = 124,
    CUDA_DEVICE_HOST_NUMA_NODE = 134,
    CUDA_ALLOCATION_PINNED = 1,
    CUDA_POINTER_BUFFER_ID = 7,
    CUDA_POINTER_DEVICE = 9,
    CUDA_IPC_LAZY_PEER_ACCESS = 1,
    CUDA_HOST_PORTABLE = 1,
    CUDA_STREAM_NON_BLOCKING = 1,
    CUDA_EVENT_NO_TIMING = 2,
    CUDA_LOCATION_DEVICE = 1,
    CUDA_LOCATION_HOST_NUMA = 3,
    CUDA_ACCESS_READ_WRITE = 3,
    CUDA_CAPTURE_RELAXED = 2,
    CUDA_MEMORY_HOST = 1,
    CUDA_MEMORY_DEVICE = 2,
};

struct cuda_ipc_handle {
    char bytes[64];
};

struct cuda_access {
    int location_type;
    int device;
    int flags;
};

struct cuda_allocation {
    int type, handle_types, location_type, device;
    void *windows_only;
    unsigned char compression, for_gpu_direct;
    unsigned short usage;
    unsigned char reserved[4];
};

struct cuda_rows {
    struct {
        size_t x, y;
        int memory_type;
        const void *host;
        uint64_t device;
        void *array;
        size_t pitch;
    } from, to;
    size_t width, height;
};

/* Our name, the driver's symbol, and the arguments. Each returns CUDA_OK or an error. */
#define CUDA_CALLS(X)                                                                          \
    X(init, "cuInit", unsigned)                                                                \
    X(error_name, "cuGetErrorName", int, const char **)                                        \
    X(device_count, "cuDeviceGetCount", int *)                                                 \
    X(device_uuid, "cuDeviceGetUuid_v2", uint8_t *, int)                                       \
    X(device_attribute, "cuDeviceGetAttribute", int *, int, int)                               \
    X(context_retain, "cuDevicePrimaryCtxRetain", void **, int)                                \
    X(context_set, "cuCtxSetCurrent", void *)                                                  \
    X(capture_mode_swap, "cuThreadExchangeStreamCaptureMode", int *)                           \
    X(pointer_attribute, "cuPointerGetAttribute", void *, int, uint64_t)                       \
    X(allocate, "cuMemAlloc_v2", uint64_t *, size_t)                                           \
    X(address_range, "cuMemGetAddressRange_v2", uint64_t *, size_t *, uint64_t)                \
    X(export_range, "cuMemGetHandleForAddressRange", void *, uint64_t, size_t, int, uint64_t)  \
    X(ipc_export, "cuIpcGetMemHandle", struct cuda_ipc_handle *, uint64_t)                     \
    X(ipc_open, "cuIpcOpenMemHandle_v2", uint64_t *, struct cuda_ipc_handle, unsigned)         \
    X(ipc_close, "cuIpcCloseMemHandle", uint64_t)                                              \
    X(vmm_create, "cuMemCreate", uint64_t *, size_t, const struct cuda_allocation *, uint64_t) \
    X(vmm_retain, "cuMemRetainAllocationHandle", uint64_t *, void *)                           \
    X(vmm_export, "cuMemExportToShareableHandle", void *, uint64_t, int, uint64_t)             \
    X(vmm_import, "cuMemImportFromShareableHandle", uint64_t *, void *, int)                   \
    X(vmm_release, "cuMemRelease", uint64_t)                                                   \
    X(vmm_reserve, "cuMemAddressReserve", uint64_t *, size_t, size_t, uint64_t, uint64_t)      \
    X(vmm_unreserve, "cuMemAddressFree", uint64_t, size_t)                                     \
    X(vmm_map, "cuMemMap", uint64_t, size_t, size_t, uint64_t, uint64_t)                       \
    X(vmm_unmap, "cuMemUnmap", uint64_t, size_t)                                               \
    X(vmm_allow, "cuMemSetAccess", uint64_t, size_t, const struct cuda_access *, size_t)       \
    X(host_pin, "cuMemHostRegister_v2", void *, size_t, unsigned)                              \
    X(host_unpin, "cuMemHostUnregister", void *)                                               \
    X(stream_create, "cuStreamCreate", void **, unsigned)                                      \
    X(event_create, "cuEventCreate", void **, unsigned)                                        \
    X(event_destroy, "cuEventDestroy_v2", void *)                                              \
    X(event_record, "cuEventRecord", void *, void *)                                           \
    X(event_query, "cuEventQuery", void *)                                                     \
    X(copy_to_gpu, "cuMemcpyHtoDAsync_v2", uint64_t, const void *, size_t, void *)             \
    X(write_word, "cuStreamWriteValue64_v2", void *, uint64_t, uint64_t, unsigned)             \
    X(copy_rows, "cuMemcpy2DAsync_v2", const struct cuda_rows *, void *)                       \
    X(copy_from_gpu, "cuMemcpyDtoHAsync_v2", void *, uint64_t, size_t, void *)

struct cuda {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member. */
#define DECLARE(name, symbol, ...) int (*name)(__VA_ARGS__);
    CUDA_CALLS(DECLARE)
#undef DECLARE
};

/* Loads the driver once, without initialising it. NULL if it cannot; `why` then says why. */
const struct cuda *cuda_load(const char **why);
const char *cuda_error_name(int error);
