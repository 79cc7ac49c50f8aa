/* Giving NCCL the variables of the node's platform. Under the lock of the plugin's init. */
#pragma once

#include "client/lib/client.h"

/* Sets those that the job has not, and calls `tell` with a line about each. */
void defaults_apply(const struct client *client, const char *runtime_dir,
                    void (*tell)(const char *text));
