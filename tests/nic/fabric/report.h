/* Counters and live objects, for tests. The command thread, with the engines paused. */
#pragma once

#include <stdio.h>

#include "tests/nic/fabric/model.h"

/* As JSON. */
void report_counters(FILE *out, const char *target);
/* As arrays of the structures in inspect.h. */
void report_qps(FILE *out, const char *target);
void report_mrs(FILE *out, const char *target);
void report_zero(struct nic *nic);
