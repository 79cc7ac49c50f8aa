#include "daemon/job/record.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"

static bool is_same_peer(const struct peer_total *a, const struct peer_total *b)
{
    return a->sends == b->sends && a->process.pid == b->process.pid &&
           strcmp(a->peer, b->peer) == 0 && strcmp(a->nic, b->nic) == 0;
}

static struct peer_total *find(const struct peer_totals *totals, const struct peer_total *like)
{
    for (unsigned i = 0; i < totals->count; i++)
        if (is_same_peer(&totals->items[i], like))
            return &totals->items[i];
    return NULL;
}

void peer_totals_add(struct peer_totals *totals, const struct peer_total *more)
{
    const struct peer_total others = {.peer = "others", .sends = more->sends};
    const struct peer_total *like =
        totals->count < PEER_TOTALS_MAX || find(totals, more) ? more : &others;
    struct peer_total *total = find(totals, like);
    if (!total) {
        totals->items =
            alloc_grow(totals->items, totals->count, totals->count + 1, sizeof *totals->items);
        total = memcpy(&totals->items[totals->count++], like, offsetof(struct peer_total, bytes));
    }
    total->bytes += more->bytes;
    total->messages += more->messages;
    for (unsigned kind = 0; kind < WAITING_KINDS; kind++)
        total->waited[kind] += more->waited[kind];
}

void job_record_restore(struct job_record *record, const Ferry__Job *earlier)
{
    record->started_unix_ms = earlier->started_unix_ms;
    record->stalls = earlier->stalls;
    record->faults = earlier->faults;
    record->failovers = earlier->failovers;
    record->verdict = scratch_keep(&record->verdict_memory,
                                   earlier->last_verdict ? &earlier->last_verdict->base : NULL);
    for (size_t i = 0; i < earlier->n_peers; i++) {
        const Ferry__Connection *peer = earlier->peers[i];
        struct peer_total total = {
            .process = name_from_message(peer->peer_process),
            .sends = strcmp(peer->direction, "send") == 0,
            .bytes = peer->bytes,
            .messages = peer->messages,
            .waited = {[WAITING_FOR_SENDER] = peer->waiting_for_sender_ns,
                       [WAITING_FOR_RECEIVER] = peer->waiting_for_receiver_ns,
                       [WAITING_FOR_WIRE] = peer->waiting_for_wire_ns}};
        snprintf(total.peer, sizeof total.peer, "%s", peer->peer);
        snprintf(total.nic, sizeof total.nic, "%s", peer->n_nics ? peer->nics[0] : "");
        peer_totals_add(&record->peers, &total);
    }
}

void job_record_free(struct job_record *record)
{
    free(record->peers.items);
    scratch_clear(&record->verdict_memory);
}

void earlier_job_free(struct earlier_job *earlier)
{
    list_remove(&earlier->in_node);
    scratch_clear(&earlier->memory);
    free(earlier);
}
