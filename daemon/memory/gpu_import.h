/* Brings a client's GPU memory into the daemon's address space through CUDA IPC.
 *
 * `imports` is that client's cache: each allocation is imported once, for as long as a mapping
 * uses it. These calls may block; one thread at a time for each client. */
#pragma once

#include "daemon/base/map.h"
#include "daemon/memory/gpu.h"
#include "proto/client.pb-c.h"

/* Sets `address` to the request's first byte. The fds stay the caller's. */
struct gpu_mapping *gpu_mapping_open(struct gpu *gpu, struct map *imports,
                                     const Ferry__Region *request, const int *fds,
                                     unsigned fd_count, uint64_t *address, struct error *why);
void gpu_mapping_close(struct gpu_mapping *mapping, struct map *imports);
/* Allocations imported now, for all clients. Any thread. */
unsigned gpu_import_count(void);
