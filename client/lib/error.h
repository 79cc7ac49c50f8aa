/* What went wrong, for the job's user. A plain value. */
#pragma once

#include <stdbool.h>

#include "proto/ring.h"

struct error {
    enum failure failure;
    char text[768];
};

/* The arguments may include error->text itself. */
__attribute__((format(printf, 3, 4))) void error_set(struct error *error, enum failure failure,
                                                     const char *format, ...);

/* Is false, so that a failing function can end with `return failed(error, ...)`. */
#define failed(error, ...) (error_set(error, __VA_ARGS__), false)
#define out_of_memory(error) failed(error, FAILURE_SYSTEM, "out of memory")
