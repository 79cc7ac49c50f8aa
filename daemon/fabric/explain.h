/* Words for failures that every back end meets. Any thread. */
#pragma once

#include "daemon/fabric/fabric.h"

/* Says why a NIC would not register `memory`, given the errno. */
void explain_registration(struct reason *why, const char *nic, const struct fabric_memory *memory,
                          int error);
