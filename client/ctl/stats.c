/* stats and metrics. */
#include <stdio.h>
#include <string.h>

#include "client/ctl/ask.h"
#include "client/ctl/describe.h"
#include "client/ctl/message_json.h"
#include "client/ctl/table.h"
#include "common/text.h"

/* The bound of the bucket that holds the quantile. */
static struct words quantile(const Ferry__Histogram *histogram, uint64_t total, double fraction)
{
    uint64_t seen = 0;
    for (size_t i = 0; i < histogram->n_bounds_ns && i < histogram->n_counts; i++) {
        seen += histogram->counts[i];
        if ((double)seen >= fraction * (double)total)
            return words("up to %s", as_duration(histogram->bounds_ns[i]).text);
    }
    return words("over %s", as_duration(histogram->bounds_ns[histogram->n_bounds_ns - 1]).text);
}

static struct words describe_latency(const Ferry__Histogram *histogram)
{
    uint64_t total = 0;
    for (size_t i = 0; histogram && i < histogram->n_counts; i++)
        total += histogram->counts[i];
    if (!total || !histogram->n_bounds_ns)
        return words("-");
    return words("mean %s, median %s, p99 %s", as_duration(histogram->sum_ns / total).text,
                 quantile(histogram, total, 0.5).text, quantile(histogram, total, 0.99).text);
}

static struct words describe_flow(uint64_t bytes, uint64_t messages)
{
    return words("%s in %s", as_bytes(bytes).text, as_count(messages, "message").text);
}

static struct words two(uint64_t first, const char *name, uint64_t second, const char *other_name)
{
    return words("%s %s, %s %s", as_number(first).text, name, as_number(second).text, other_name);
}

static void print_stats(const Ferry__Stats *stats)
{
    const Ferry__Traffic *traffic = traffic_or_none(stats->traffic);
    struct table table = {0};
    struct words workers = {""};
    for (size_t i = 0; i < stats->n_worker_bytes; i++)
        words_add(&workers, ", ", as_bytes(stats->worker_bytes[i]).text);

    TABLE_ROW(&table, "Sent", describe_flow(traffic->bytes_sent, traffic->messages_sent).text);
    TABLE_ROW(&table, "Received",
              describe_flow(traffic->bytes_received, traffic->messages_received).text);
    if (stats->one_sided_puts || stats->one_sided_gets || stats->one_sided_signals)
        TABLE_ROW(&table, "One-sided",
                  words("%s, %s, %s", as_count(stats->one_sided_puts, "put").text,
                        as_count(stats->one_sided_gets, "get").text,
                        as_count(stats->one_sided_signals, "signal").text)
                      .text);
    TABLE_ROW(&table, "Send latency", describe_latency(stats->send_latency).text);
    TABLE_ROW(&table, "Sent by worker", or_dash(workers.text));
    TABLE_ROW(&table, "Connections",
              two(stats->connections_opened, "opened", stats->connections_failed, "failed").text);
    TABLE_ROW(&table, "Recoveries",
              two(stats->resumes, "resumed", stats->failovers, "failed over").text);
    TABLE_ROW(&table, "Registrations", or_dash(describe_ways(stats->ways).text));
    TABLE_ROW(&table, "Cache", two(stats->cache_hits, "hit", stats->cache_misses, "missed").text);
    TABLE_ROW(&table, "Over a limit", as_count(stats->limit_refusals, "refusal").text);
    TABLE_ROW(&table, "Held now",
              words("%s, %s pinned, %s, %s", as_count(stats->registrations, "registration").text,
                    as_bytes(stats->pinned_bytes).text,
                    as_count(stats->gpu_imports, "GPU import").text,
                    as_count(stats->open_fds, "fd").text)
                  .text);
    table_print(&table);
}

int command_stats(const struct invocation *call)
{
    struct answer answer;
    if (!ask_report(call, QUERY(.stats = true), &answer))
        return answer_fail(&answer);
    if (call->json)
        json_print(json_from_message(&answer.report->stats->base));
    else
        print_stats(answer.report->stats);
    answer_free(&answer);
    return EXIT_SUCCESS;
}

static void make_lines_plain(char *text)
{
    for (char *end; (end = strchr(text, '\n')); text = end + 1) {
        *end = '\0';
        text_make_plain(text);
        *end = '\n';
    }
    text_make_plain(text);
}

int command_metrics(const struct invocation *call)
{
    struct answer answer;
    if (!ask_report(call, QUERY(.metrics = true), &answer))
        return answer_fail(&answer);
    char *text = answer.report->metrics;
    make_lines_plain(text);
    if (call->json) {
        json_object *object = must(json_object_new_object());
        json_object_object_add(object, "metrics", json_object_new_string(text));
        json_print(object);
    } else {
        fputs(text, stdout);
    }
    answer_free(&answer);
    return EXIT_SUCCESS;
}
