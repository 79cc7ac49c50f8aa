/* What most data-path cases start from: two daemons, and two ranks with a connection. */
#pragma once

#include "tests/integration/harness/harness.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

extern struct ferryd *near, *far;

/* Starts `near` and `far` at once, making those that are NULL. Serves as a program's `prepare`. */
void scene_prepare(void);
/* Waits until both are idle. */
void scene_settle(void);

/* Each body gets its end of a connection from `near` to `far`, which is closed after it. */
struct pair scene_start(void (*sends)(void *sender), void (*receives)(void *receiver));
/* The same, to its end, after which both daemons must become idle. */
void scene_run(void (*sends)(void *sender), void (*receives)(void *receiver));
/* Runs a stream between two new ranks. The receiver's memory may be NULL. */
void scene_stream(struct ferryd *from, struct ferryd *to, const struct stream *stream,
                  const struct memory_kind *receivers_memory);

/* In a rank: a connection to itself. */
struct loop {
    void *sender, *receiver;
};

struct loop loop_open(void);
void loop_close(struct loop loop);
/* Sends one seeded message round it, and checks it. */
void loop_carry(struct loop loop, const struct buffer *from, const struct buffer *to);

/* Emulation is some fifty times slower, so cases move less there. */
size_t scaled(size_t here, size_t in_guest);
