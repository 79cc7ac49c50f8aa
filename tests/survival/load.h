/* A job of two ranks that keeps checked traffic going both ways, for as long as the test likes.
 * The test's process owns it, and watches it through shared memory.
 *
 * Every byte is checked. A buffer is poisoned when its receive completes, and must still be so many
 * messages later. */
#pragma once

#include "tests/integration/harness/harness.h"

/* Each is a connection in either direction, with a thread at each end. */
enum strand_kind {
    STRAND_INLINE = 1 << 0,
    STRAND_STRIPED = 1 << 1,
    STRAND_SHADOWED = 1 << 2,
    STRAND_GROUPED = 1 << 3,
    /* Its receiver polls LL flags while the data arrives. */
    STRAND_LL = 1 << 4,
    /* Silent until the end. */
    STRAND_IDLE = 1 << 5,
    /* Closed and set up again every few messages. */
    STRAND_BRIEF = 1 << 6,
    STRAND_KINDS = 7,
    EVERY_STRAND = (1 << STRAND_KINDS) - 1,
};

struct load_plan {
    unsigned kinds;
    /* The ranks join their first two NICs into one device. */
    bool joined;
    /* A pause after each message and poll, to leave the processors to others. */
    unsigned rest_us;
};

/* When the first and the last of the steady connections had delivered something new. */
struct recovery {
    uint64_t first, last;
};

struct load;

/* Returns once every connection is up. */
struct load *load_start(struct ferryd *near, struct ferryd *far, struct load_plan plan);
/* load_await waits until each steady connection has completed a receive posted after load_mark. */
void load_mark(struct load *load);
struct recovery load_await(struct load *load);
/* The same for the brief ones. */
void load_await_brief(struct load *load);
/* True if no steady one has. */
bool load_is_stalled(struct load *load);
/* Marks and waits. */
void load_check(struct load *load);
/* The longest that a connection has gone between two deliveries since the last call. */
uint64_t load_take_longest_pause(struct load *load);
void load_signal(struct load *load, int number);
/* These two end it and free it. The first requires that nothing has failed; the second that every
 * end fails, and calls `check` with each one's side and error. */
void load_finish(struct load *load);
void load_expect_errors(struct load *load, void (*check)(enum side side, const char *error));
