/* What one seed makes: a random cluster, its traffic and its faults. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Returns only if every invariant held. Without `faults`, jobs still abort and die. */
void scenario_run(uint64_t seed, bool faults);
/* The same with puts, gets and signals in place of streams. */
void scenario_run_one_sided(uint64_t seed, bool faults);
