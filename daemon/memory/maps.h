/* Reads a process's mappings from the kernel, as they are now. A reader belongs to one thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

/* A line of /proc/PID/maps. */
struct mapping {
    uint64_t start, end, offset, inode;
    dev_t device;
    bool shared;
};

struct maps {
    FILE *file;
    /* Linux 6.11 and later look up an address. Older ones list every mapping below it first. */
    bool is_indexed;
};

/* False, with errno set, if it cannot. */
bool maps_open(struct maps *maps, pid_t pid);
void maps_close(struct maps *maps);
/* The first mapping that ends above `address`, which may not be below the end of the last one. */
bool maps_next(struct maps *maps, uint64_t address, struct mapping *mapping);

/* The kernel's own file system that holds shared anonymous memory and memfds; 0 if it is unknown.
 */
dev_t maps_shared_memory_device(void);
