#include "common/duration.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/clock.h"

enum {
    NAMES_MAX = 5
};

static const struct unit {
    uint64_t scale;
    const char *names[NAMES_MAX];
} units[] = {
    {1, {"ns", "nsec"}},
    {MICROSECOND, {"us", "usec", "\u00b5s", "\u03bcs", "microseconds"}},
    {MILLISECOND, {"ms", "msec", "millisecond", "milliseconds"}},
    {SECOND, {"s", "sec", "secs", "second", "seconds"}},
    {60 * SECOND, {"m", "min", "mins", "minute", "minutes"}},
    {3600 * SECOND, {"h", "hr", "hour", "hours"}},
    {0},
};

/* 0 for an unknown unit. */
static uint64_t scale_of(const char *name)
{
    for (const struct unit *unit = units; unit->scale; unit++)
        for (size_t i = 0; i < NAMES_MAX && unit->names[i]; i++)
            if (strcasecmp(name, unit->names[i]) == 0)
                return unit->scale;
    return 0;
}

static bool parse(const char *text, uint64_t bare_scale, uint64_t *nanoseconds)
{
    /* The plugin runs in the job's locale, whose decimal point may be a comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return false;
    char *unit;
    double number = strtod_l(text, &unit, plain);
    freelocale(plain);
    if (unit == text || !(number >= 0))
        return false;

    unit += strspn(unit, " \t");
    uint64_t scale = *unit ? scale_of(unit) : number == 0 ? 1 : bare_scale;
    if (!scale)
        return false;
    double rounded = number * (double)scale + 0.5;
    *nanoseconds = rounded < (double)NEVER ? (uint64_t)rounded : NEVER;
    return true;
}

bool duration_parse(const char *text, uint64_t *nanoseconds)
{
    return parse(text, 0, nanoseconds);
}

bool seconds_parse(const char *text, uint64_t *nanoseconds)
{
    return parse(text, SECOND, nanoseconds);
}
