/* Why something failed, in words for an operator. A plain value. */
#pragma once

#include <stdbool.h>

struct reason {
    char text[400];
};

/* The arguments may include why->text itself. */
__attribute__((format(printf, 2, 3))) void reason_set(struct reason *why, const char *format, ...);

/* Is false, so that a failing function can end with `return refuse(why, ...)`. */
#define refuse(why, ...) (reason_set(why, __VA_ARGS__), false)
