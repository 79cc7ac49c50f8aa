#include "daemon/engine/conn_epoch.h"

#include <stdarg.h>
#include <stdio.h>

#include "daemon/engine/flow.h"
#include "daemon/engine/lane.h"

struct report {
    struct message message;
    struct conn_epoch *epoch;
    struct fault fault;
    uint64_t round_trip;
};

struct conn_epoch *conn_epoch_new(unsigned lane_count)
{
    struct conn_epoch *epoch = alloc_zeroed(1, sizeof *epoch + lane_count * sizeof(struct lane));
    epoch->lane_count = lane_count;
    for (unsigned i = 0; i < lane_count; i++)
        epoch->lanes[i].epoch = epoch;
    return epoch;
}

static void submit_to_lanes(struct engine *engine, struct conn_epoch *epoch,
                            void (*handle)(struct worker_cmd *), struct completion *completion)
{
    for (unsigned i = 0; i < epoch->lane_count; i++)
        cmd_submit(engine, epoch->lanes[i].worker,
                   &(struct worker_cmd){.handle = handle, .subject = &epoch->lanes[i]}, completion);
}

static void submit_to_home(struct engine *engine, struct conn_epoch *epoch,
                           void (*handle)(struct worker_cmd *), struct completion *completion)
{
    if (epoch->ring)
        cmd_submit(engine, epoch->lanes[0].worker,
                   &(struct worker_cmd){.handle = handle, .subject = epoch}, completion);
}

void conn_epoch_open(struct engine *engine, struct conn_epoch *epoch, struct completion *completion)
{
    submit_to_lanes(engine, epoch, lane_open, completion);
}

void conn_epoch_connect(struct engine *engine, struct conn_epoch *epoch,
                        struct completion *completion)
{
    submit_to_lanes(engine, epoch, lane_connect, completion);
}

void conn_epoch_start(struct engine *engine, struct conn_epoch *epoch,
                      struct completion *completion)
{
    submit_to_home(engine, epoch, flow_start, completion);
}

void conn_epoch_halt(struct engine *engine, struct conn_epoch *epoch, struct completion *completion)
{
    submit_to_home(engine, epoch, flow_halt, completion);
}

void conn_epoch_close(struct engine *engine, struct conn_epoch *epoch,
                      struct completion *completion)
{
    submit_to_lanes(engine, epoch, lane_close, completion);
}

void conn_epoch_release(struct engine *engine, struct conn_epoch *epoch,
                        struct completion *completion)
{
    submit_to_home(engine, epoch, flow_release, completion);
}

static void deliver_fault(struct message *message)
{
    struct report *report = CONTAINER_OF(message, struct report, message);
    report->epoch->faulted(report->epoch, &report->fault);
    free(report);
}

static void deliver_proof(struct message *message)
{
    struct report *report = CONTAINER_OF(message, struct report, message);
    report->epoch->proven(report->epoch, report->round_trip);
    free(report);
}

/* Only the first fault is a cause. One that it hides and that matters comes back next epoch. */
static void report_fault(struct worker *worker, struct conn_epoch *epoch, const struct fault *fault)
{
    if (atomic_exchange(&epoch->has_faulted, true))
        return;
    struct report *report = NEW(struct report);
    report->epoch = epoch;
    report->fault = *fault;
    mailbox_post(worker->engine->options.control, &report->message, deliver_fault);
}

void conn_epoch_fail(struct worker *worker, struct conn_epoch *epoch, enum failure failure,
                     const char *format, ...)
{
    struct fault fault = {.failure = failure, .rail = -1};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault.why.text, sizeof fault.why.text, format, arguments);
    va_end(arguments);
    if (worker->index == epoch->lanes[0].worker && epoch->flow)
        flow_stop(epoch->flow);
    report_fault(worker, epoch, &fault);
}

void lane_fault(struct worker *worker, struct lane *lane, bool suspect, const char *why)
{
    uint64_t tick = worker->engine->options.stall / TICKS_PER_STALL;
    struct fault fault = {
        .rail = (int)lane->rail, .suspect = suspect, .silence = lane->silent_ticks * tick};
    error_set(&fault.why, ERROR_SYSTEM, "%s", why);
    report_fault(worker, lane->epoch, &fault);
}

void lane_proven(struct worker *worker, struct lane *lane, uint64_t round_trip)
{
    struct report *report = NEW(struct report);
    report->epoch = lane->epoch;
    report->round_trip = round_trip;
    mailbox_post(worker->engine->options.control, &report->message, deliver_proof);
}
