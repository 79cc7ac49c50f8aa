/* The privileged helper that opens a client's shared anonymous memory, so that the daemon can map
 * it. The helper keeps three capabilities and has no network; the daemon keeps none. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "common/error.h"

/* Forks the helper if `wanted`, and drops this process's capabilities. Call it before any thread
 * or fabric exists. False, with the reason, if host memory will have to be copied. */
bool map_helper_start(bool wanted, struct error *why);
void map_helper_stop(void);
/* Call it twice a second, from one thread. False while the helper is dead, hung or cannot fork. It
 * cannot be replaced, since the daemon has given up the privileges. It does not block. */
bool map_helper_check(struct error *why);

/* Returns a file whose bytes at `offset` are the process's at `address`, or -1. It blocks, for a
 * bounded time. Any thread. */
int map_helper_open(pid_t pid, int pidfd, uid_t uid, uint64_t address, uint64_t length,
                    uint64_t *offset, struct error *why);
