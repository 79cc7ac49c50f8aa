/* totals: of each user and class, or of one job. */
#include <string.h>

#include "client/ctl/describe.h"
#include "client/ctl/message_json.h"
#include "client/ctl/recall.h"
#include "client/ctl/table.h"

struct job_totals {
    Ferry__Traffic traffic;
    uint32_t running, failed, faults, failovers, stalls;
    const char *last_error;
};

static void print_accounts(const Ferry__Report *report)
{
    struct table table = {0};
    TABLE_ROW(&table, "KIND", "NAME", "SINCE", ">PROCESSES", ">SENT", ">RECEIVED");
    for (size_t i = 0; i < report->n_accounts; i++) {
        const Ferry__Account *account = report->accounts[i];
        const Ferry__Traffic *traffic = traffic_or_none(account->traffic);
        TABLE_ROW(&table, account->kind, account->name, as_local_time(account->since_unix_ms).text,
                  as_number(account->processes).text, as_bytes(traffic->bytes_sent).text,
                  as_bytes(traffic->bytes_received).text);
    }
    table_print(&table);
}

static int show_accounts(const struct invocation *call)
{
    struct answer answer;
    if (!ask_accounts(call, &answer))
        return answer_fail(&answer);
    if (call->json)
        json_print(json_from_field(&answer.report->base, "accounts"));
    else
        print_accounts(answer.report);
    answer_free(&answer);
    return EXIT_SUCCESS;
}

static struct job_totals sum_up(const Ferry__Report *report)
{
    struct job_totals totals = {FERRY__TRAFFIC__INIT, .last_error = ""};
    for (size_t i = 0; i < report->n_jobs; i++) {
        const Ferry__Job *job = report->jobs[i];
        const Ferry__Traffic *traffic = traffic_or_none(job->traffic);
        totals.traffic.bytes_sent += traffic->bytes_sent;
        totals.traffic.bytes_received += traffic->bytes_received;
        totals.traffic.messages_sent += traffic->messages_sent;
        totals.traffic.messages_received += traffic->messages_received;
        totals.running += job_is_running(job);
        totals.failed += *job->outcome && strcmp(job->outcome, "finished") != 0;
        totals.faults += job->faults;
        totals.failovers += job->failovers;
        totals.stalls += job->stalls;
        totals.last_error = *job->last_error ? job->last_error : totals.last_error;
    }
    return totals;
}

static void print_job(const struct invocation *call, const Ferry__Report *report)
{
    const struct job_totals totals = sum_up(report);
    if (!call->json) {
        say("job %s: %zu process(es), %u running, %u failed; sent %s, received %s; %s, %s, %s",
            call->job, report->n_jobs, totals.running, totals.failed,
            as_bytes(totals.traffic.bytes_sent).text, as_bytes(totals.traffic.bytes_received).text,
            as_count(totals.faults, "fault").text, as_count(totals.failovers, "failover").text,
            as_count(totals.stalls, "stall").text);
        if (*totals.last_error)
            say("last error: %s", totals.last_error);
        return;
    }
    json_object *all = must(json_object_new_object());
    json_put_text(all, "job", call->job);
    json_put_number(all, "processes", (int64_t)report->n_jobs);
    json_put_number(all, "running", totals.running);
    json_put_number(all, "failed", totals.failed);
    json_object_object_add(all, "traffic", json_from_message(&totals.traffic.base));
    json_put_number(all, "faults", totals.faults);
    json_put_number(all, "failovers", totals.failovers);
    json_put_number(all, "stalls", totals.stalls);
    json_put_text(all, "last_error", totals.last_error);
    json_print(all);
}

int command_totals(const struct invocation *call)
{
    struct recollection found;
    if (!call->job)
        return show_accounts(call);
    if (!recall_jobs(call, false, &found))
        return recollection_fail(&found);
    int result =
        found.report.n_jobs ? EXIT_SUCCESS : fail("this node knows no job \"%s\"", call->job);
    if (found.report.n_jobs)
        print_job(call, &found.report);
    recollection_warn(call, &found);
    recollection_free(&found);
    return result;
}
