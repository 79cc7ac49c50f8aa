/* Assertions and bounded waits. Any process and thread of a test. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

__attribute__((noreturn, format(printf, 3, 4))) void check_failed(const char *file, int line,
                                                                  const char *format, ...);
#define FAIL(...) check_failed(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))
#define CHECK_SAYS(text, part) \
    (strstr(text, part) ? (void)0 : FAIL("\"%s\" does not say \"%s\"", text, part))

/* Starts as all zeroes. Its bound is far beyond what a busy machine needs: it only ends a hang. */
struct patience {
    uint64_t until;
    unsigned turns;
};

/* Lets others run for a moment. False once the bound has passed. */
bool patience_lasts(struct patience *patience);
int patience_ms(void);

#define AWAIT(condition)                                 \
    for (struct patience patience_ = {0}; !(condition);) \
    (patience_lasts(&patience_) ? (void)0 : FAIL("gave up waiting for %s", #condition))
