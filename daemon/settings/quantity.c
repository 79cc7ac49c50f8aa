#include "daemon/settings/quantity.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/clock.h"
#include "daemon/base/alloc.h"

#define DIGITS "0123456789"

enum {
    DECIMALS_MAX = 9
};

struct unit {
    uint64_t scale;
    const char *names[4];
};

static const struct unit size_units[] = {
    {1, {"", "B", "byte", "bytes"}},
    {UINT64_C(1) << 10, {"K", "KB", "Ki", "KiB"}},
    {UINT64_C(1) << 20, {"M", "MB", "Mi", "MiB"}},
    {UINT64_C(1) << 30, {"G", "GB", "Gi", "GiB"}},
    {UINT64_C(1) << 40, {"T", "TB", "Ti", "TiB"}},
    {UINT64_C(1) << 50, {"P", "PB", "Pi", "PiB"}},
    {0},
};

/* A decimal number, in billionths so that 0.2 is exact, and the text after it. */
struct amount {
    __uint128_t billionths;
    bool has_point;
    const char *unit;
};

static bool amount_parse(const char *text, struct amount *amount)
{
    size_t whole = strspn(text, DIGITS);
    amount->has_point = text[whole] == '.';
    const char *fraction = text + whole + amount->has_point;
    size_t decimals = strspn(fraction, DIGITS);
    if (whole + decimals == 0 || decimals > DECIMALS_MAX)
        return false;
    amount->billionths = whole ? strtoull(text, NULL, 10) : 0;
    for (size_t i = 0; i < DECIMALS_MAX; i++)
        amount->billionths = amount->billionths * 10 + (i < decimals ? fraction[i] - '0' : 0);
    amount->unit = fraction + decimals + strspn(fraction + decimals, " \t");
    return true;
}

static uint64_t amount_times(const struct amount *amount, uint64_t scale)
{
    __uint128_t product;
    if (__builtin_mul_overflow(amount->billionths, scale, &product))
        return UINT64_MAX;
    product /= 1000000000;
    return product > UINT64_MAX ? UINT64_MAX : (uint64_t)product;
}

/* 0 for an unknown unit. */
static uint64_t scale_of(const char *name)
{
    for (const struct unit *unit = size_units; unit->scale; unit++)
        for (size_t i = 0; i < COUNT_OF(unit->names) && unit->names[i]; i++)
            if (strcasecmp(name, unit->names[i]) == 0)
                return unit->scale;
    return 0;
}

bool count_parse(const char *text, uint64_t *count)
{
    char *end;
    *count = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    return isdigit((unsigned char)*text) && !*end;
}

bool size_parse(const char *text, uint64_t *bytes)
{
    struct amount amount;
    if (!amount_parse(text, &amount))
        return false;
    uint64_t scale = scale_of(amount.unit);
    *bytes = amount_times(&amount, scale);
    /* Bytes have no fractions: the point in 4.096 was meant to group thousands. */
    return scale > 1 || (scale == 1 && !amount.has_point);
}

bool rate_parse(const char *text, uint64_t *bits)
{
    static const char prefixes[] = "KMGT";
    struct amount amount;
    if (!amount_parse(text, &amount) || !*amount.unit)
        return false;
    const char *prefix = strchr(prefixes, toupper((unsigned char)*amount.unit)),
               *unit = amount.unit + 1;
    if (!prefix)
        return false;
    uint64_t scale = 1000;
    for (; prefix > prefixes; prefix--)
        scale *= 1000;
    *bits = amount_times(&amount, scale);
    return fnmatch("@(b?(ps|/s)|[bB]it?(s)?(/s))", unit, FNM_EXTMATCH) == 0;
}
