/* What can go wrong in a random seed, short of the deadline. */
#pragma once

#include "tests/simulation/machine.h"

enum outage pick_outage(void);
/* Does something that no job may notice, for `longest` at most. A rail may be lost for good. */
void fault_inject(uint64_t longest);
/* The same, but only such as a connection that is still being made outlives too. */
void fault_inject_passing(uint64_t longest);
/* A job aborts a connection, or dies. */
void fault_inject_by_job(void);
bool a_rail_is_lost(void);
