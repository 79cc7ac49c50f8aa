#include "client/bench/parse.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/bench/watchdog.h"
#include "client/nccl/abi.h"
#include "common/clock.h"
#include "common/duration.h"

void usage_error(const char *format, ...)
{
    fprintf(stderr, "%s: ", program_invocation_short_name);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputs(" (see --help)\n", stderr);
    exit(EXIT_USAGE);
}

unsigned parse_number(const char *option, const char *text, unsigned least, unsigned most)
{
    char *end;
    unsigned long number = strtoul(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || number < least || number > most)
        usage_error("%s takes a number from %u to %u, not '%s'", option, least, most, text);
    return (unsigned)number;
}

uint64_t parse_seconds(const char *option, const char *text)
{
    uint64_t time;
    if (!seconds_parse(text, &time) || time < MILLISECOND || time > 1000000 * SECOND)
        usage_error("%s takes a time from 1ms to 1000000s, such as 0.5 or 2min, not '%s'", option,
                    text);
    return time;
}

/* Moves *text past one size. Returns 0 if there is none, or it is too large. */
static uint64_t take_size(const char **text)
{
    static const char units[] = "KMG";
    if (!isdigit((unsigned char)**text))
        return 0;
    char *end;
    uint64_t number = strtoull(*text, &end, 10);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    unsigned shift = unit ? 10 * (unit - units + 1) : 0;
    *text = unit ? end + 1 : end;
    return number <= NET_MESSAGE_MAX >> shift ? number << shift : 0;
}

struct size_list parse_sizes(const char *option, const char *text)
{
    struct size_list sizes = {0};
    const char *rest = text;
    do {
        uint64_t size = take_size(&rest);
        if (!size || (*rest && *rest != ',') || sizes.count == SIZES_MAX)
            usage_error("%s takes up to %d sizes from 1 to 1G, as in 8,64K,1M, not '%s'", option,
                        SIZES_MAX, text);
        sizes.bytes[sizes.count++] = size;
    } while (*rest++);
    return sizes;
}
