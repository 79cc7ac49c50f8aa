#include "client/bench/flow.h"

#include <inttypes.h>
#include <sys/param.h>

#include "client/bench/pattern.h"
#include "client/bench/watchdog.h"

/* Slots share no cache line. */
enum {
    SLOT_ALIGNMENT = 128
};

static char *slot_of(const struct flow *flow, uint64_t message)
{
    return flow->buffer.bytes + message % flow->window * roundup(flow->size, SLOT_ALIGNMENT);
}

void flow_open(struct flow *flow, const struct session *session, void *comm, bool sends,
               size_t size, unsigned window)
{
    *flow = (struct flow){
        .session = session,
        .sends = sends,
        .size = size,
        .window = window,
        .buffer = buffer_open(session, comm, window * roundup(size, SLOT_ALIGNMENT)),
    };
}

void flow_close(const struct flow *flow)
{
    buffer_close(flow->session, &flow->buffer);
}

void flow_begin(struct flow *flow, uint64_t stream, enum checks checks)
{
    flow->stream = stream;
    flow->checks = checks;
    flow->posted = flow->completed = 0;
    flow->end = FLOW_ENDLESS;
    flow->written = false;
    /* Between its stamps, each message carries the bytes of the first one in its slot. */
    for (unsigned slot = 0; flow->sends && checks == CHECK_STAMPS && slot < flow->window; slot++) {
        pattern_fill(slot_of(flow, slot), flow->size, pattern_seed(stream, slot));
        watchdog_note_progress();
    }
}

static void *try_send(struct flow *flow)
{
    char *slot = slot_of(flow, flow->posted);
    size_t size = flow->posted < flow->end ? flow->size : 0;
    if (size && !flow->written && flow->checks != CHECK_ONLY_LENGTHS)
        (flow->checks == CHECK_ALL ? pattern_fill : pattern_stamp)(
            slot, size, pattern_seed(flow->stream, flow->posted));
    void *request = NULL;
    require(plugin_isend(&flow->session->plugin, flow->buffer.comm, slot, size, 0,
                         flow->buffer.region, &request),
            "isend");
    flow->written = !request;
    return request;
}

static void *try_receive(struct flow *flow)
{
    void *slot = slot_of(flow, flow->posted), *request = NULL;
    size_t size = flow->size;
    int tag = 0;
    require(plugin_irecv(&flow->session->plugin, flow->buffer.comm, 1, &slot, &size, &tag,
                         &flow->buffer.region, &request),
            "irecv");
    return request;
}

bool flow_post(struct flow *flow, uint64_t limit)
{
    uint64_t before = flow->posted;
    limit = MIN(limit, MIN(flow->completed, flow->end) + flow->window);
    while (flow->posted < limit) {
        void *request = flow->sends ? try_send(flow) : try_receive(flow);
        if (!request)
            break;
        flow->requests[flow->posted++ % flow->window] = request;
    }
    return flow->posted != before;
}

static void require_intact(uint64_t message, size_t wrong_at)
{
    if (wrong_at != PATTERN_INTACT)
        fail("message %" PRIu64 " has wrong data near byte %zu: corrupted, lost or out of order",
             message, wrong_at);
}

static void check_received(struct flow *flow, int size)
{
    uint64_t message = flow->completed;
    if (!size)
        flow->end = MIN(flow->end, message);
    size_t expected = message < flow->end ? flow->size : 0;
    if ((size_t)size != expected)
        fail("message %" PRIu64 " has %d bytes instead of %zu", message, size, expected);
    if (size && flow->checks != CHECK_ONLY_LENGTHS)
        require_intact(message,
                       (flow->checks == CHECK_ALL ? pattern_check : pattern_check_stamps)(
                           slot_of(flow, message), size, pattern_seed(flow->stream, message)));
}

/* Like NCCL, tests only the oldest request. */
bool flow_poll(struct flow *flow)
{
    if (flow->completed == flow->posted)
        return false;
    int done = 0, size = -1;
    require(flow->session->plugin.net.test(flow->requests[flow->completed % flow->window], &done,
                                           &size),
            "test");
    if (!done)
        return false;
    if (!flow->sends)
        check_received(flow, size);
    flow->completed++;
    return true;
}

bool flow_is_done(const struct flow *flow)
{
    return flow->end != FLOW_ENDLESS && flow->completed == flow->end + flow->window;
}

void flow_check_rest(const struct flow *flow)
{
    if (flow->sends || flow->checks != CHECK_STAMPS)
        return;
    for (uint64_t message = flow->end - MIN(flow->end, flow->window); message < flow->end;
         message++) {
        char *slot = slot_of(flow, message);
        uint64_t first_in_slot = pattern_seed(flow->stream, message % flow->window);
        pattern_stamp(slot, flow->size, first_in_slot);
        require_intact(message, pattern_check(slot, flow->size, first_in_slot));
        watchdog_note_progress();
    }
}
