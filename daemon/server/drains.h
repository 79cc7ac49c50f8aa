/* Keeps drains in the runtime directory, so that they outlast a restart. The control thread's. */
#pragma once

#include "daemon/node/node.h"
#include "daemon/server/runtime_dir.h"

/* `nic` is NULL for the node's own. */
void drain_save(const struct runtime_dir *dir, const char *nic, const struct drain *drain);
struct drain drain_load(const struct runtime_dir *dir, const char *nic);
