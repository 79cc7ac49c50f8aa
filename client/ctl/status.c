#include "client/ctl/ask.h"
#include "client/ctl/describe.h"
#include "client/ctl/message_json.h"
#include "client/ctl/table.h"
#include "common/clock.h"

static void print_status(const Ferry__Status *status)
{
    struct table table = {0};
    say("ferryd %s is %s (pid %u, up %s)", status->version, describe_health(status), status->pid,
        as_duration(status->uptime_ms * MILLISECOND).text);
    if (*status->drain_reason)
        say("draining: %s", status->drain_reason);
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

/* So that a health check has one shape to read. Its pid of 0 says that no daemon answered. */
static void print_absence(struct answer *answer)
{
    Ferry__Status status = FERRY__STATUS__INIT;
    status.n_problems = 1;
    status.problems = (char *[]){answer->cause.text};
    json_print(json_from_message(&status.base));
}

int command_status(const struct invocation *call)
{
    struct answer answer;
    if (!ask_report(call, QUERY(.status = true), &answer)) {
        if (call->json)
            print_absence(&answer);
        return answer_fail(&answer);
    }
    const Ferry__Status *status = answer.report->status;
    int result = status->healthy ? EXIT_SUCCESS : EXIT_FAILURE;
    if (call->json)
        json_print(json_from_message(&status->base));
    else
        print_status(status);
    answer_free(&answer);
    return result;
}
