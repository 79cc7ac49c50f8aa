/* Lines and quantities for people. Every line is made plain first, since most quote others. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

/* One line, on standard output. */
PRINTF_LIKE(1) void say(const char *format, ...);
/* One line, on standard error, after "ferryctl: ". */
PRINTF_LIKE(1) void complain(const char *format, ...);
#define fail(...) (complain(__VA_ARGS__), EXIT_FAILURE)

/* Exits if an allocation has failed. */
__attribute__((returns_nonnull)) void *must(void *allocated);
/* The caller frees it. */
__attribute__((returns_nonnull)) char *plain_copy(const char *text);

/* Returned by value, so that `.text` lasts to the end of the statement. */
struct words {
    char text[1024];
};

PRINTF_LIKE(1) struct words words(const char *format, ...);
/* Adds an item, after `separator` unless it is the first. */
void words_add(struct words *list, const char *separator, const char *item);

struct words as_number(uint64_t number);
/* "1 job", "2 jobs". */
struct words as_count(uint64_t number, const char *noun);
struct words as_bytes(uint64_t bytes);
struct words as_bit_rate(double bits_per_second);
struct words as_duration(uint64_t nanoseconds);
struct words as_local_time(uint64_t unix_ms);
const char *or_dash(const char *text);
