/* drain and undrain, of the node or of one NIC. */
#include "client/ctl/ask.h"
#include "client/ctl/describe.h"
#include "client/ctl/message_json.h"
#include "common/clock.h"

enum {
    DRAIN_POLL_MS = 100
};

struct drain_state {
    bool on;
    /* What the drain waits for: jobs, or a NIC's connections. */
    uint32_t left;
    struct words what_is_left;
    const ProtobufCMessage *message;
};

static struct drain_state state_of(const struct invocation *call, const Ferry__Report *report)
{
    const Ferry__Status *status = report->status;
    const Ferry__Nic *nic = call->nic ? report_nic(report, call->nic) : NULL;
    if (nic) {
        /* One that is between rails may yet have to come back. */
        uint32_t left = nic->connections ?: status->connections_recovering;
        return (struct drain_state){nic->drained, left, as_count(left, "connection"), &nic->base};
    }
    return (struct drain_state){status->draining && !call->nic, status->jobs,
                                as_count(status->jobs, "job"), &status->base};
}

static int conclude(const struct invocation *call, struct answer *answer, bool drain)
{
    const struct drain_state state = state_of(call, answer->report);
    const struct words effect =
        call->nic
            ? words("%s is out of service until `ferryctl undrain --nic %s`", call->nic, call->nic)
            : words("new jobs are refused until `ferryctl undrain`");
    int result = EXIT_SUCCESS;
    if (call->json)
        json_print(json_from_message(state.message));
    if (drain && !state.on)
        result = fail("the drain was ended by undrain or by a restart of the daemon");
    else if (drain && state.left)
        result = fail("timed out with %s still running; %s", state.what_is_left.text, effect.text);
    else if (!call->json && call->nic)
        say("%s.", drain ? effect.text : words("%s is back in service", call->nic).text);
    else if (!call->json)
        say(drain ? "Drained. New jobs are refused until `ferryctl undrain`." : "Accepting jobs.");
    answer_free(answer);
    return result;
}

int command_drain(const struct invocation *call)
{
    /* --timeout is for the jobs, not for each answer. */
    struct invocation each = *call;
    each.timeout_ms = 0;
    uint64_t start = clock_now_ms();
    uint32_t announced = 0;
    struct answer answer;
    for (bool ok = ask_drain(&each, true, &answer); ok;
         ok = ask_report(&each, QUERY(.status = true, .nics = call->nic != NULL), &answer)) {
        const struct drain_state state = state_of(call, answer.report);
        if (!state.on || !state.left ||
            (call->timeout_ms && clock_now_ms() - start >= call->timeout_ms))
            return conclude(call, &answer, true);
        if (!call->json && state.left != announced)
            complain("waiting for %s", state.what_is_left.text);
        announced = state.left;
        answer_free(&answer);
        clock_sleep_ms(DRAIN_POLL_MS);
    }
    return answer_fail(&answer);
}

int command_undrain(const struct invocation *call)
{
    struct answer answer;
    return ask_drain(call, false, &answer) ? conclude(call, &answer, false) : answer_fail(&answer);
}
