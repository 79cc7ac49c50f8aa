#include "daemon/engine/circuit.h"

#include <stdarg.h>
#include <stdio.h>

#include "daemon/engine/flow.h"
#include "daemon/engine/lane.h"

struct report {
    struct message message;
    struct circuit *circuit;
    struct fault fault;
    uint64_t round_trip;
};

struct circuit *circuit_new(unsigned lane_count)
{
    struct circuit *circuit = alloc_zeroed(1, sizeof *circuit + lane_count * sizeof(struct lane));
    circuit->lane_count = lane_count;
    for (unsigned i = 0; i < lane_count; i++)
        circuit->lanes[i].circuit = circuit;
    return circuit;
}

static void call_lanes(struct engine *engine, struct circuit *circuit,
                       void (*handle)(struct call *), struct calls *calls)
{
    for (unsigned i = 0; i < circuit->lane_count; i++)
        call_worker(engine, circuit->lanes[i].worker,
                    &(struct call){.handle = handle, .subject = &circuit->lanes[i]}, calls);
}

static void call_home(struct engine *engine, struct circuit *circuit, void (*handle)(struct call *),
                      struct calls *calls)
{
    if (circuit->ring)
        call_worker(engine, circuit->lanes[0].worker,
                    &(struct call){.handle = handle, .subject = circuit}, calls);
}

void circuit_open(struct engine *engine, struct circuit *circuit, struct calls *calls)
{
    call_lanes(engine, circuit, lane_open, calls);
}

void circuit_connect(struct engine *engine, struct circuit *circuit, struct calls *calls)
{
    call_lanes(engine, circuit, lane_connect, calls);
}

void circuit_start(struct engine *engine, struct circuit *circuit, struct calls *calls)
{
    call_home(engine, circuit, flow_start, calls);
}

void circuit_halt(struct engine *engine, struct circuit *circuit, struct calls *calls)
{
    call_home(engine, circuit, flow_halt, calls);
}

void circuit_close(struct engine *engine, struct circuit *circuit, struct calls *calls)
{
    call_lanes(engine, circuit, lane_close, calls);
}

void circuit_release(struct engine *engine, struct circuit *circuit, struct calls *calls)
{
    call_home(engine, circuit, flow_release, calls);
}

static void deliver_fault(struct message *message)
{
    struct report *report = CONTAINER_OF(message, struct report, message);
    report->circuit->faulted(report->circuit, &report->fault);
    free(report);
}

static void deliver_proof(struct message *message)
{
    struct report *report = CONTAINER_OF(message, struct report, message);
    report->circuit->proven(report->circuit, report->round_trip);
    free(report);
}

/* Only the first fault is a cause. One that it hides and that matters comes back next epoch. */
static void report_fault(struct worker *worker, struct circuit *circuit, const struct fault *fault)
{
    if (atomic_exchange(&circuit->has_faulted, true))
        return;
    struct report *report = NEW(struct report);
    report->circuit = circuit;
    report->fault = *fault;
    mailbox_post(worker->engine->options.control, &report->message, deliver_fault);
}

void circuit_fail(struct worker *worker, struct circuit *circuit, enum failure failure,
                  const char *format, ...)
{
    struct fault fault = {.failure = failure, .rail = -1};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault.why.text, sizeof fault.why.text, format, arguments);
    va_end(arguments);
    if (worker->index == circuit->lanes[0].worker && circuit->flow)
        flow_stop(circuit->flow);
    report_fault(worker, circuit, &fault);
}

void circuit_lane_fault(struct worker *worker, struct lane *lane, bool suspect, const char *why)
{
    uint64_t tick = worker->engine->options.stall / TICKS_PER_STALL;
    struct fault fault = {
        .rail = (int)lane->rail, .suspect = suspect, .silence = lane->silent_ticks * tick};
    error_set(&fault.why, ERROR_SYSTEM, "%s", why);
    report_fault(worker, lane->circuit, &fault);
}

void circuit_lane_proven(struct worker *worker, struct lane *lane, uint64_t round_trip)
{
    struct report *report = NEW(struct report);
    report->circuit = lane->circuit;
    report->round_trip = round_trip;
    mailbox_post(worker->engine->options.control, &report->message, deliver_proof);
}
