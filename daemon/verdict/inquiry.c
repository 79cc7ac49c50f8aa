#include "daemon/verdict/inquiry.h"

#include <inttypes.h>

enum {
    EVIDENCE_MAX = 8
};

struct process *peer_of(const struct inquiry *inquiry, const Ferry__Edge *edge)
{
    return edge->peer_key ? map_get(&inquiry->by_key, edge->peer_key) : NULL;
}

uint64_t stalled_ms(const struct process *process)
{
    uint64_t quiet = process->view->quiet_ms;
    return process->waited_ms < quiet ? process->waited_ms : quiet;
}

bool is_stuck(const struct inquiry *inquiry, const struct process *process)
{
    return stalled_ms(process) >= inquiry->stuck_ms / 2;
}

Ferry__Process *named(struct inquiry *inquiry, const Ferry__Process *who, int rank)
{
    struct scratch *scratch = inquiry->scratch;
    Ferry__Process *copy = SCRATCH_NEW(scratch, process);
    copy->host = scratch_text(scratch, "%.64s", who->host);
    copy->address = scratch_text(scratch, "%.64s", who->address);
    copy->slurm_job = scratch_text(scratch, "%.24s", who->slurm_job);
    copy->pod = scratch_text(scratch, "%.64s", who->pod);
    copy->pid = who->pid;
    copy->world_rank = who->world_rank;
    copy->rank = rank >= 0 ? rank : who->rank >= 0 ? who->rank : who->world_rank;
    return copy;
}

const char *in_words(struct inquiry *inquiry, const Ferry__Process *who)
{
    struct scratch *scratch = inquiry->scratch;
    const char *place = *who->host ? who->host : *who->address ? who->address : "an unknown node";
    if (who->rank >= 0)
        return scratch_text(scratch, "rank %d (%.64s, pid %u)", who->rank, place, who->pid);
    return who->pid ? scratch_text(scratch, "pid %u on %.64s", who->pid, place)
                    : scratch_text(scratch, "%.64s", place);
}

const char *time_in_words(struct inquiry *inquiry, double ms)
{
    if (ms < 1000)
        return scratch_text(inquiry->scratch, ms < 10 ? "%.1f ms" : "%.0f ms", ms);
    return ms < 600e3 ? scratch_text(inquiry->scratch, "%.0f s", ms / 1e3)
                      : scratch_text(inquiry->scratch, "%.0f min", ms / 60e3);
}

const char *waiters_in_words(struct inquiry *inquiry, size_t count)
{
    return scratch_text(inquiry->scratch, "%zu %s waited %s", count,
                        count == 1 ? "rank has" : "ranks have",
                        time_in_words(inquiry, (double)inquiry->verdict->waited_ms));
}

bool conclude(struct inquiry *inquiry, const char *verdict, Ferry__Process *culprit,
              const char *next_step, const char *summary, ...)
{
    Ferry__Verdict *out = inquiry->verdict;
    va_list arguments;
    va_start(arguments, summary);
    out->summary = scratch_vtext(inquiry->scratch, summary, arguments);
    va_end(arguments);
    out->verdict = (char *)verdict;
    out->next_step = (char *)next_step;
    out->culprit = culprit;
    if (culprit)
        culprit->reason = out->summary;
    return true;
}

void add_evidence(struct inquiry *inquiry, const char *format, ...)
{
    Ferry__Verdict *out = inquiry->verdict;
    if (!out->evidence)
        out->evidence = scratch_alloc(inquiry->scratch, EVIDENCE_MAX, sizeof(char *));
    if (out->n_evidence == EVIDENCE_MAX)
        return;
    va_list arguments;
    va_start(arguments, format);
    out->evidence[out->n_evidence++] = scratch_vtext(inquiry->scratch, format, arguments);
    va_end(arguments);
}

void set_communicator(struct inquiry *inquiry, uint64_t communicator)
{
    if (communicator)
        inquiry->verdict->communicator =
            scratch_text(inquiry->scratch, "%016" PRIx64, communicator);
}
