/* Each rule returns true if it has concluded. verdict.c tries them in this order, since an earlier
 * one's cause shows the signs of the later ones too. */
#pragma once

#include "daemon/verdict/inquiry.h"

#define SEE_STACK "See where that process is, with `py-spy dump` or `gdb`."

typedef bool rule(struct inquiry *inquiry);

/* gone.c and links.c: whether or not anyone is waiting yet. */
rule find_exited, find_dead_daemon, find_stopped, find_broken_link;
/* calls.c and stuck.c: for a job that is stuck. */
rule find_mismatch, find_laggard, find_idle, find_circle;
/* links.c and pace.c: for one that is not. */
rule find_cap, find_slow_link, find_late;
