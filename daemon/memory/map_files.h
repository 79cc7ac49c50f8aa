/* Opens another process's memory on that process's word, and so checks every step. Runs in the
 * mapping helper. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "common/error.h"

/* The process and its user come from the kernel; the range comes from the client. */
struct map_request {
    pid_t pid;
    int pidfd;
    uid_t uid;
    uint64_t address, length;
};

/* A line of /proc/PID/maps. */
struct mapping {
    uint64_t start, end, offset, inode;
    unsigned major, minor;
    bool shared_anonymous;
};

/* Finds the one mapping that holds the range. The daemon uses this on itself too. */
bool map_files_find(const struct map_request *request, struct mapping *mapping, struct error *why);
/* Returns the file behind the range, which starts at `offset` in it, or -1. */
int map_files_open(const struct map_request *request, uint64_t *offset, struct error *why);
