#include "daemon/engine/core/fault.h"

#include <stdarg.h>
#include <stdio.h>

#include "daemon/engine/core/gate.h"

struct report {
    struct message message;
    struct conn_epoch *epoch;
    struct fault fault;
    uint64_t round_trip;
};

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

void flow_stop(struct flow *flow)
{
    if (flow->stopped)
        return;
    flow->stopped = true;
    map_remove(&flow->epoch->doorbell->flows, (uintptr_t)flow->ring);
    list_remove(&flow->in_hot);
    list_remove(&flow->in_starved);
    gate_leave(flow);
    flow->ops->stop(flow);
}

void conn_epoch_fail(struct worker *worker, struct conn_epoch *epoch, enum error_code code,
                     const char *format, ...)
{
    struct fault fault = {.fatal = true, .rail = -1, .why.code = code};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault.why.text, sizeof fault.why.text, format, arguments);
    va_end(arguments);
    if (worker->index == epoch->lanes[0].worker && epoch->flow)
        flow_stop(epoch->flow);
    report_fault(worker, epoch, &fault);
}

void lane_fault(struct worker *worker, struct lane *lane, bool suspect, enum error_code code,
                const char *why)
{
    uint64_t tick = worker->engine->options.stall / TICKS_PER_STALL;
    struct fault fault = {.rail = (int)lane->rail,
                          .suspect = suspect,
                          .silence = lane->silent_ticks * tick,
                          .on_own_lane = code != ERROR_BYSTANDER};
    error_set(&fault.why, code, "%s", why);
    report_fault(worker, lane->epoch, &fault);
}

void lane_proven(struct worker *worker, struct lane *lane, uint64_t round_trip)
{
    struct report *report = NEW(struct report);
    report->epoch = lane->epoch;
    report->round_trip = round_trip;
    mailbox_post(worker->engine->options.control, &report->message, deliver_proof);
}
