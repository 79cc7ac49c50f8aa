/* Sets of processor cores. Any thread. */
#pragma once

#include <sched.h>
#include <stdbool.h>

/* Adds those of a list such as "0-3,8". */
bool cores_parse(const char *text, cpu_set_t *cores);
/* Empty if that is unknown. */
cpu_set_t cores_of_numa_node(int node);
/* -1 if that is unknown. */
int core_numa_node(unsigned core);
