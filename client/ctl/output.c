#include "client/ctl/output.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "common/text.h"

void *must(void *allocated)
{
    if (!allocated) {
        fputs("ferryctl: out of memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    return allocated;
}

char *plain_copy(const char *text)
{
    char *copy = must(strdup(text));
    text_make_plain(copy);
    return copy;
}

__attribute__((format(printf, 3, 0))) static void write_line(FILE *stream, const char *prefix,
                                                             const char *format, va_list arguments)
{
    char *line;
    if (vasprintf(&line, format, arguments) < 0)
        line = NULL;
    text_make_plain(must(line));
    fprintf(stream, "%s%s\n", prefix, line);
    free(line);
}

void say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line(stdout, "", format, arguments);
    va_end(arguments);
}

void complain(const char *format, ...)
{
    va_list arguments;
    fflush(stdout);
    va_start(arguments, format);
    write_line(stderr, "ferryctl: ", format, arguments);
    va_end(arguments);
}

struct words words(const char *format, ...)
{
    struct words result;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

void words_add(struct words *list, const char *separator, const char *item)
{
    size_t length = strlen(list->text);
    snprintf(list->text + length, sizeof list->text - length, "%s%s", length ? separator : "",
             item);
}

struct words as_number(uint64_t number)
{
    return words("%" PRIu64, number);
}

struct words as_count(uint64_t number, const char *noun)
{
    return words("%" PRIu64 " %s%s", number, noun, number == 1 ? "" : "s");
}

/* About three digits, in the largest unit that fits. `units` ends with NULL. */
static struct words scaled(double value, double step, const char *const *units)
{
    for (; value >= step - 0.5 && units[1]; units++)
        value /= step;
    bool whole = value >= 99.95 || value == (double)(uint64_t)value;
    return words("%.*f %s", whole ? 0 : 1, value, *units);
}

struct words as_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB", NULL};
    return scaled((double)bytes, 1024, units);
}

struct words as_bit_rate(double bits_per_second)
{
    static const char *const units[] = {"b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s", NULL};
    return scaled(bits_per_second, 1000, units);
}

struct words as_duration(uint64_t nanoseconds)
{
    static const char *const units[] = {"ns", "us", "ms", "s", NULL};
    uint64_t seconds = nanoseconds / 1000000000, minutes = seconds / 60, hours = minutes / 60;
    if (!minutes)
        return scaled((double)nanoseconds, 1000, units);
    if (!hours)
        return words("%" PRIu64 "m %02" PRIu64 "s", minutes, seconds % 60);
    if (hours < 24)
        return words("%" PRIu64 "h %02" PRIu64 "m", hours, minutes % 60);
    return words("%" PRIu64 "d %02" PRIu64 "h", hours / 24, hours % 24);
}

struct words as_local_time(uint64_t unix_ms)
{
    struct words result = {"?"};
    struct tm parts;
    time_t seconds = (time_t)(unix_ms / 1000);
    if (localtime_r(&seconds, &parts))
        strftime(result.text, sizeof result.text, "%F %T", &parts);
    return result;
}

const char *or_dash(const char *text)
{
    return *text ? text : "-";
}
