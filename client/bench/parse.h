/* Values on a benchmark's command line. A bad one exits with EXIT_USAGE. Main thread. */
#pragma once

#include <stdint.h>

enum {
    SIZES_MAX = 64
};

struct size_list {
    uint64_t count;
    uint64_t bytes[SIZES_MAX];
};

__attribute__((noreturn, format(printf, 1, 2))) void usage_error(const char *format, ...);

unsigned parse_number(const char *option, const char *text, unsigned least, unsigned most);
/* Returns nanoseconds. */
uint64_t parse_seconds(const char *option, const char *text);
/* As in "8,64K,1M": each from 1 byte to 1G, in powers of 1024. */
struct size_list parse_sizes(const char *option, const char *text);
