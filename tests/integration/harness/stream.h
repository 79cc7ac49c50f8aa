/* A seeded run of messages, in which every size and byte is checked, and so is the room behind each
 * message. Both ends give the same description. One thread for each comm. */
#pragma once

#include "tests/integration/harness/job.h"

struct stream {
    uint64_t seed;
    /* With 0, it goes on until it fails, or until `is_over` at the sender says so. */
    unsigned count;
    /* If `sizes` is NULL they are random, up to `size_max` and spread over the powers of two. */
    const size_t *sizes;
    size_t size_max;
    /* Messages under way at once; 8 if it is 0. */
    unsigned depth;
    /* This end's; shared_memory if it is NULL. */
    const struct memory_kind *memory;
    /* Asked before each message of an endless stream. May be NULL. */
    bool (*is_over)(void);
    /* Called at this end after each message, with how many are done. May be NULL. */
    void (*on_progress)(unsigned done);
};

/* Each registers its buffers, runs, and deregisters them. They return the plugin's first error;
 * wrong data fails the test. */
enum net_result stream_send(void *sender, const struct stream *stream);
enum net_result stream_receive(void *receiver, const struct stream *stream);
uint64_t stream_bytes(const struct stream *stream);

/* A rank's whole life: start the job, connect on device 0, run the stream, close and finalize. */
void stream_as_sender(const struct stream *stream);
void stream_as_receiver(const struct stream *stream);
