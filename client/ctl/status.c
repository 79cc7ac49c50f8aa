/* status, drain and undrain. */
#include "client/ctl/ask.h"
#include "client/ctl/describe.h"
#include "client/ctl/message_json.h"
#include "client/ctl/table.h"
#include "common/clock.h"

enum {
    DRAIN_POLL_MS = 100
};

static void print_status(const Ferry__Status *status)
{
    struct table table = {0};
    say("ferryd %s is %s (pid %u, up %s)", status->version, describe_health(status), status->pid,
        as_duration(status->uptime_ms * MILLISECOND).text);
    for (size_t i = 0; i < status->n_problems; i++)
        say("problem: %s", status->problems[i]);
    for (size_t i = 0; i < status->n_warnings; i++)
        say("warning: %s", status->warnings[i]);
    TABLE_ROW(&table, "  Fabric", or_dash(status->fabric));
    TABLE_ROW(&table, "  NICs",
              words("%u of %u usable", status->nics_usable, status->nics_found).text);
    TABLE_ROW(&table, "  Peer address", or_dash(status->peer_address));
    TABLE_ROW(&table, "  Workers", as_number(status->workers).text);
    TABLE_ROW(&table, "  Jobs", as_number(status->jobs).text);
    TABLE_ROW(&table, "  Connections", as_number(status->connections).text);
    TABLE_ROW(&table, "  Host memory",
              status->maps_host_memory ? "mapped"
                                       : words("copied: %s", status->host_memory_reason).text);
    TABLE_ROW(&table, "  GPU mode", or_dash(status->gpu_mode));
    TABLE_ROW(&table, "  Memlock limit",
              status->memlock_bytes ? as_bytes(status->memlock_bytes).text : "none");
    TABLE_ROW(&table, "  libfabric", or_dash(status->libfabric_version));
    table_print(&table);
}

int command_status(const struct invocation *call)
{
    struct answer answer;
    if (!ask_report(call, QUERY(.status = true), &answer))
        return answer_fail(&answer);
    const Ferry__Status *status = answer.report->status;
    int result = status->healthy ? EXIT_SUCCESS : EXIT_FAILURE;
    if (call->json)
        json_print(json_from_message(&status->base));
    else
        print_status(status);
    answer_free(&answer);
    return result;
}

static int conclude(const struct invocation *call, struct answer *answer, bool drain)
{
    const Ferry__Status *status = answer->report->status;
    int result = EXIT_SUCCESS;
    if (call->json)
        json_print(json_from_message(&status->base));
    if (drain && !status->draining)
        result = fail("the drain was ended by undrain or by a restart of the daemon");
    else if (drain && status->jobs)
        result = fail("timed out with %s still running; new jobs are refused until "
                      "`ferryctl undrain`",
                      as_count(status->jobs, "job").text);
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
         ok = ask_report(&each, QUERY(.status = true), &answer)) {
        const Ferry__Status *status = answer.report->status;
        if (!status->draining || !status->jobs ||
            (call->timeout_ms && clock_now_ms() - start >= call->timeout_ms))
            return conclude(call, &answer, true);
        if (!call->json && status->jobs != announced)
            complain("waiting for %s", as_count(status->jobs, "job").text);
        announced = status->jobs;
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
