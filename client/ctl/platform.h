/* Saying what a job started from this environment would get from the node's platform. */
#pragma once

#include "client/ctl/output.h"
#include "proto/local.pb-c.h"

/* Calls `tell` with each line. An older daemon reports no platform, which gives none. */
void platform_explain(const Ferry__Platform *platform,
                      void (*tell)(void *context, const char *line), void *context);
