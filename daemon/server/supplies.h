/* Asks the kernel whether the daemon is about to run out of something. Each is false, with the
 * cause and its remedy, if so. Any thread; all but the first may block. */
#pragma once

#include "common/error.h"

bool has_spare_fds(struct error *why);
/* Of the node, of the daemon's cgroup and of its address space. */
bool has_spare_memory(struct error *why);
bool has_spare_locked_memory(struct error *why);
bool has_spare_disk(int directory, const char *path, struct error *why);
