/* Orders to many daemons at once, which this node's daemon takes to them. */
#pragma once

#include "client/ctl/ask.h"
#include "common/frame.h"

/* The result lasts only for the call, which may send more. */
typedef void errand_done(void *context, const Ferry__Result *result);

struct errands {
    int socket;
    uint64_t check;
    struct frame_writer writer;
    struct frame_reader reader;
    /* Since all were last answered. An errand's id is its index. */
    struct pending {
        errand_done *done;
        void *context;
    } * pending;
    size_t count, capacity, open;
};

/* On failure it has said why. */
bool errands_open(struct errands *errands, const struct invocation *call);
void errands_send(struct errands *errands, const char *address, Ferry__Order order,
                  errand_done *done, void *context);
/* Waits until all are answered. False, having said why, if this node's daemon fails. */
bool errands_finish(struct errands *errands);
void errands_close(struct errands *errands);
