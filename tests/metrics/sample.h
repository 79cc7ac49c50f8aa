/* A report that yields every metric. */
#pragma once

#include "proto/admin.pb-c.h"

/* Shares its parts with every other that this returns. */
Ferry__Report sample_report(void);
