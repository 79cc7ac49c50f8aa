/* One end of a run of checked messages on a connection. Main thread; failures end the program.
 *
 * The receiver always has a window of receives posted, and NCCL's ABI cannot cancel one. So the
 * sender ends a run with a window of empty messages, which the receiver does not replace. */
#pragma once

#include "client/bench/session.h"

#define FLOW_ENDLESS UINT64_MAX

struct flow {
    const struct session *session;
    bool sends;
    size_t size;
    unsigned window;
    struct buffer buffer;

    uint64_t stream;
    enum checks checks;
    /* These count the empty messages too. */
    uint64_t posted, completed;
    /* The number of the first empty message. The sender's owner sets it; the receiver learns it. */
    uint64_t end;
    /* Whether the next send's data is in its slot already. */
    bool written;
    void *requests[NET_REQUESTS_MAX];
};

void flow_open(struct flow *flow, const struct session *session, void *comm, bool sends,
               size_t size, unsigned window);
void flow_close(const struct flow *flow);

/* Both ends of a run take the same stream, which no other run has. */
void flow_begin(struct flow *flow, uint64_t stream, enum checks checks);
/* Posts what the window allows, up to message number `limit`. Both return whether they got on. */
bool flow_post(struct flow *flow, uint64_t limit);
bool flow_poll(struct flow *flow);
bool flow_is_done(const struct flow *flow);
/* After a run that checked only stamps: checks every byte of the messages still in the window. */
void flow_check_rest(const struct flow *flow);
