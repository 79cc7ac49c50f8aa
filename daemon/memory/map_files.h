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

/* Returns the file behind the range, which starts at `offset` in it, or -1. */
int map_files_open(const struct map_request *request, uint64_t *offset, struct error *why);
