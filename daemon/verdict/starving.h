/* A daemon whose workers wait for a core, which looks like a slow link or a late rank. */
#pragma once

#include "daemon/verdict/inquiry.h"

/* Whether the process's daemon waited for about as long as was lost in the window. */
bool starving_explains(const struct process *process, double lost_us);
/* Concludes. */
bool blame_starving(struct inquiry *inquiry, const struct process *process);
