#include "client/ctl/history.h"

#include <stdio.h>
#include <string.h>

#include "client/ctl/describe.h"

const struct series *history_find(const struct history *history, const char *nic, uint64_t job)
{
    for (size_t i = 0; i < history->count; i++)
        if (history->series[i].job == job && strcmp(history->series[i].nic, nic) == 0)
            return &history->series[i];
    return NULL;
}

static double rate(uint64_t before, uint64_t after, uint64_t elapsed_ms)
{
    return after > before && elapsed_ms ? (double)(after - before) * 8000 / (double)elapsed_ms : 0;
}

static void extend(struct history *next, const struct history *last, const char *nic, uint64_t job,
                   uint64_t sent, uint64_t received)
{
    const struct series *before = history_find(last, nic, job);
    struct series *series = &next->series[next->count++];
    *series = (struct series){.job = job, .sent = sent, .received = received};
    snprintf(series->nic, sizeof series->nic, "%s", nic);
    if (!before)
        return;
    series->send_rate = rate(before->sent, sent, next->uptime_ms - last->uptime_ms);
    series->receive_rate = rate(before->received, received, next->uptime_ms - last->uptime_ms);
    memcpy(series->peaks, before->peaks + 1, sizeof series->peaks - sizeof *series->peaks);
    series->peaks[HISTORY_LENGTH - 1] =
        series->send_rate > series->receive_rate ? series->send_rate : series->receive_rate;
}

void history_record(struct history *history, const Ferry__Report *report)
{
    struct history next = {.pid = report->status->pid, .uptime_ms = report->status->uptime_ms};
    next.series = must(calloc(report->n_nics + report->n_jobs + 1, sizeof *next.series));
    /* A new daemon's counters and job ids start again. */
    if (next.pid != history->pid || next.uptime_ms < history->uptime_ms)
        history_free(history);
    for (size_t i = 0; i < report->n_nics; i++) {
        const Ferry__Nic *nic = report->nics[i];
        if (nic->usable)
            extend(&next, history, nic->name, 0, nic->bytes_sent, nic->bytes_received);
    }
    for (size_t i = 0; i < report->n_jobs; i++) {
        const Ferry__Job *job = report->jobs[i];
        const Ferry__Traffic *traffic = traffic_or_none(job->traffic);
        if (job_is_running(job))
            extend(&next, history, "", job->id, traffic->bytes_sent, traffic->bytes_received);
    }
    history_free(history);
    *history = next;
}

void history_free(struct history *history)
{
    free(history->series);
    *history = (struct history){0};
}

struct words sparkline(const struct series *series, int width, bool unicode)
{
    static const char *const blocks[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const marks[] = {" ", "_", ".", ",", "-", "=", "+", "*", "#"};
    const double *end = series->peaks + HISTORY_LENGTH;
    const double *start = width < HISTORY_LENGTH ? end - width : series->peaks;
    struct words line = {""};
    double highest = 0;
    for (const double *peak = start; peak < end; peak++)
        highest = *peak > highest ? *peak : highest;
    for (const double *peak = start; peak < end; peak++) {
        int level = *peak > 0 ? 1 + (int)(*peak / highest * 7 + 0.5) : 0;
        words_add(&line, "", unicode ? blocks[level] : marks[level]);
    }
    return line;
}
