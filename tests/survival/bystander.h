/* Two shared daemons with a well-behaved job on them, which each case must leave unharmed. */
#pragma once

#include "tests/integration/scene.h"
#include "tests/survival/load.h"
#include "tests/survival/tools.h"

/* For HARNESS_RUN. `near` may have been made already, with settings of its own. */
void bystander_prepare(void);
void bystander_arrive(void);
/* Requires that its traffic moves. */
void bystander_check(void);
/* Requires that too, and that the daemons are left with nothing. */
void bystander_leave(void);
/* Runs the rank on `near` beside it. Each time that the rank pauses, the bystander is checked. */
void bystander_beside(void (*body)(void), unsigned pauses);
