/* What the fabric's test programs share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "daemon/base/alloc.h"
#include "daemon/discover/discover.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

static inline void assert_says(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("\"%s\" does not say \"%s\"", text, part);
}

/* Returns `object`, which must have been made. */
static inline void *must(void *object, const struct error *why)
{
    if (object)
        return object;
    fail_msg("%s", why->text);
    abort();
}
