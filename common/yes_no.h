/* The switches in a job's environment. Any thread. */
#pragma once

#include <stdbool.h>
#include <strings.h>

static inline bool says_yes(const char *value)
{
    return !strcasecmp(value, "1") || !strcasecmp(value, "yes") || !strcasecmp(value, "true");
}

static inline bool says_no(const char *value)
{
    return !strcasecmp(value, "0") || !strcasecmp(value, "no") || !strcasecmp(value, "false") ||
           !strcasecmp(value, "off");
}
