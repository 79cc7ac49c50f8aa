/* A node of the environment's fabric, as a process sees it. */
#pragma once

#include "common/error.h"

/* In the fabric's directory: an empty folder, and a file whose being there is a switch. */
#define VIEW_WORKSHOP "workshop"
#define VIEW_KEEPS_REAL_SYSFS "real-sysfs"

/* Sets the environment: the node, and the stand-in libraries first on the path. */
bool view_select(unsigned node, struct error *why);
/* Also gives the calling thread a mount namespace with the node's /sys and /dev/infiniband. */
bool view_enter(unsigned node, struct error *why);
