/* conns: connections summed by job, peer, direction and NIC, with what they waited for. */
#include <string.h>

#include "client/ctl/describe.h"
#include "client/ctl/message_json.h"
#include "client/ctl/recall.h"
#include "client/ctl/table.h"
#include "client/ctl/verdicts.h"

enum party {
    PARTY_JOB,
    PARTY_PEER,
    PARTY_WIRE,
    PARTY_NOTHING,
    PARTIES,
};

struct flow {
    const Ferry__Connection *first;
    unsigned connections, not_running;
    uint64_t bytes, sender_ns, receiver_ns, wire_ns;
    /* How many of its connections each has lately held up. */
    unsigned held_up[PARTIES];
    /* One that blames its peer, or its link. */
    const Ferry__Verdict *finding;
};

static bool sends(const Ferry__Connection *connection)
{
    return strcmp(connection->direction, "send") == 0;
}

static const char *nic_of(const Ferry__Connection *connection)
{
    return connection->n_nics ? connection->nics[0] : "";
}

static uint32_t peer_pid(const Ferry__Connection *connection)
{
    return connection->peer_process ? connection->peer_process->pid : 0;
}

static int by_flow(const void *left, const void *right)
{
    const Ferry__Connection *a = *(Ferry__Connection *const *)left;
    const Ferry__Connection *b = *(Ferry__Connection *const *)right;
    if (a->job != b->job)
        return a->job < b->job ? -1 : 1;
    return strverscmp(a->peer, b->peer) ?: (peer_pid(a) > peer_pid(b)) - (peer_pid(a) < peer_pid(b))
           ?: sends(b) - sends(a) ?: strverscmp(nic_of(a), nic_of(b));
}

static void add_connection(struct flow *flow, const Ferry__Connection *connection)
{
    static const char *const parties[] = {"job", "peer", "wire", "nothing"};
    flow->first = flow->first ?: connection;
    flow->connections++;
    flow->not_running += strcmp(connection->state, "connecting") == 0 ||
                         strcmp(connection->state, "recovering") == 0;
    flow->bytes += connection->bytes;
    flow->sender_ns += connection->waiting_for_sender_ns;
    flow->receiver_ns += connection->waiting_for_receiver_ns;
    flow->wire_ns += connection->waiting_for_wire_ns;
    for (enum party party = 0; party < PARTIES; party++)
        flow->held_up[party] += strcmp(connection->held_up_by, parties[party]) == 0;
}

static bool is_peer(const Ferry__Connection *connection, const Ferry__Process *process)
{
    return process && process->pid == peer_pid(connection) &&
           strcmp(process->address, connection->peer) == 0;
}

static const Ferry__Verdict *finding_about(const struct verdicts *verdicts,
                                           const Ferry__Connection *connection)
{
    for (size_t i = 0; i < verdicts->findings; i++) {
        const Ferry__Verdict *verdict = verdicts->items[i];
        if (verdict_covers(verdict, connection->job) &&
            (is_peer(connection, verdict->culprit) || is_peer(connection, verdict->other_end)))
            return verdict;
    }
    return NULL;
}

static uint64_t waited(const struct flow *flow)
{
    return flow->sender_ns + flow->receiver_ns + flow->wire_ns;
}

/* Lately, if the daemon says; or else over the connections' whole life. */
static const char *mostly_for(const struct flow *flow)
{
    static const char *const names[] = {"this node's job", "the peer's job", "the wire", "-"};
    const unsigned *lately = flow->held_up;
    uint64_t peer = sends(flow->first) ? flow->receiver_ns : flow->sender_ns;
    uint64_t local = waited(flow) - peer - flow->wire_ns;
    /* One connection that waits says more than any number that are idle. */
    if (lately[PARTY_PEER] || lately[PARTY_WIRE])
        return names[lately[PARTY_PEER] > lately[PARTY_WIRE] ? PARTY_PEER : PARTY_WIRE];
    if (lately[PARTY_JOB] || lately[PARTY_NOTHING] || !waited(flow))
        return names[lately[PARTY_JOB] ? PARTY_JOB : PARTY_NOTHING];
    if (peer > local && peer > flow->wire_ns)
        return names[PARTY_PEER];
    return names[flow->wire_ns >= local ? PARTY_WIRE : PARTY_JOB];
}

static struct words judgement(const struct flow *flow)
{
    const char *verdict = flow->finding ? flow->finding->verdict : "";
    struct words text = words("%s", mostly_for(flow));
    if (*verdict)
        words_add(&text, ": ", strcmp(verdict, "late") == 0 ? "STRAGGLER" : verdict);
    if (flow->not_running)
        words_add(&text, " ", words("(%u connecting or recovering)", flow->not_running).text);
    return text;
}

static struct words share(const struct flow *flow, uint64_t part)
{
    return waited(flow) ? words("%.0f%%", 100.0 * (double)part / (double)waited(flow)) : words("-");
}

static struct words peer_in_words(const Ferry__Connection *connection)
{
    if (!connection->peer_process)
        return words("-");
    Ferry__Process peer = *connection->peer_process;
    peer.rank = connection->peer_rank;
    return describe_process(&peer);
}

static void add_row(struct table *table, const struct flow *flow)
{
    const Ferry__Connection *first = flow->first;
    TABLE_ROW(table, first->peer, sends(first) ? "send" : "receive", as_number(first->job).text,
              or_dash(nic_of(first)), peer_in_words(first).text, as_number(flow->connections).text,
              as_bytes(flow->bytes).text, as_duration(waited(flow)).text,
              share(flow, flow->sender_ns).text, share(flow, flow->receiver_ns).text,
              share(flow, flow->wire_ns).text, judgement(flow).text);
}

static void print_flows(Ferry__Report *report, const struct verdicts *verdicts)
{
    struct flow *flows = must(calloc(report->n_connections + 1, sizeof *flows)), *end = flows;
    struct table table = {0};
    size_t listening = 0;
    qsort(report->connections, report->n_connections, sizeof(Ferry__Connection *), by_flow);
    for (size_t i = 0; i < report->n_connections; i++) {
        const Ferry__Connection *connection = report->connections[i];
        listening += !*connection->peer;
        if (!*connection->peer)
            continue;
        end += end == flows || by_flow(&end[-1].first, &connection) != 0;
        add_connection(end - 1, connection);
        end[-1].finding = finding_about(verdicts, connection);
    }
    TABLE_ROW(&table, "PEER", "WAY", ">JOB", "NIC", "PEER PROCESS", ">CONNS", ">BYTES", ">WAITED",
              ">SENDER", ">RECEIVER", ">WIRE", "MOSTLY FOR");
    for (unsigned pass = 0; pass < 2; pass++)
        for (const struct flow *flow = flows; flow < end; flow++)
            if (pass == (flow->finding == NULL))
                add_row(&table, flow);
    table_print(&table);
    free(flows);
    if (listening)
        say("%s with no peer yet", as_count(listening, "connection").text);
}

static void print_text(Ferry__Report *report, const struct verdicts *verdicts)
{
    print_flows(report, verdicts);
    for (size_t i = 0; i < report->n_connections; i++) {
        const Ferry__Connection *connection = report->connections[i];
        if (*connection->error)
            say("job %s, %s, peer %s: %s", as_number(connection->job).text, connection->direction,
                or_dash(connection->peer), connection->error);
    }
    for (size_t i = 0; i < verdicts->findings; i++)
        say("%s: %s", verdict_jobs(verdicts->items[i]).text, verdicts->items[i]->summary);
}

static void print_json(const Ferry__Report *report, const struct verdicts *verdicts)
{
    json_object *object = json_from_field(&report->base, "connections");
    json_put_text(object, "verdict", verdicts->findings ? verdicts->items[0]->verdict : "ok");
    json_object *findings = json_put_array(object, "findings");
    for (size_t i = 0; i < verdicts->findings; i++)
        json_object_array_add(findings, json_from_message(&verdicts->items[i]->base));
    json_print(object);
}

/* An address matches with or without its port. */
static bool is_with(const Ferry__Connection *connection, const char *host)
{
    const char *address = connection->peer + (*connection->peer == '[' && *host != '[');
    size_t length = strlen(host);
    return (connection->peer_process && strcmp(connection->peer_process->host, host) == 0) ||
           (strncmp(address, host, length) == 0 && strchr(":]", address[length]));
}

static void choose(const struct invocation *call, Ferry__Connection *const *from, size_t count,
                   const struct recollection *found, Ferry__Report *chosen)
{
    chosen->connections = must(reallocarray(chosen->connections, chosen->n_connections + count + 1,
                                            sizeof(Ferry__Connection *)));
    for (size_t i = 0; i < count; i++) {
        bool is_on_nic = !call->nic;
        for (size_t rail = 0; rail < from[i]->n_nics && !is_on_nic; rail++)
            is_on_nic = strcmp(from[i]->nics[rail], call->nic) == 0;
        if (is_on_nic && (!call->peer || is_with(from[i], call->peer)) &&
            (!call->job || recalled_job(found, from[i]->job)))
            chosen->connections[chosen->n_connections++] = from[i];
    }
}

static void ask_about_shown(const struct invocation *call, const struct recollection *found,
                            const Ferry__Report *shown, struct verdicts *verdicts)
{
    for (size_t i = 0; i < shown->n_connections && !*verdicts->refusal.text; i++) {
        Ferry__Job *job = (Ferry__Job *)recalled_job(found, shown->connections[i]->job);
        if (job && (!i || shown->connections[i - 1]->job != job->id))
            verdicts_ask(verdicts, call, &job, 1);
    }
}

int command_conns(const struct invocation *call)
{
    struct recollection found;
    struct verdicts verdicts = {0};
    Ferry__Report shown = FERRY__REPORT__INIT;
    if (!recall_jobs(call, true, &found))
        return recollection_fail(&found);
    choose(call, found.live.report->connections, found.live.report->n_connections, &found, &shown);
    ask_about_shown(call, &found, &shown, &verdicts);
    for (size_t i = 0; i < found.report.n_jobs && (call->job || call->since_unix_ms); i++)
        if (!job_is_running(found.report.jobs[i]))
            choose(call, found.report.jobs[i]->peers, found.report.jobs[i]->n_peers, &found,
                   &shown);
    if (call->json)
        print_json(&shown, &verdicts);
    else
        print_text(&shown, &verdicts);
    if (!call->json && !shown.n_connections && found.report.n_jobs && !call->job &&
        !call->since_unix_ms)
        complain("for jobs that have ended, give --job or --since");
    recollection_warn(call, &found);
    int status = verdicts.findings ? EXIT_FAILURE : EXIT_SUCCESS;
    free(shown.connections);
    verdicts_free(&verdicts);
    recollection_free(&found);
    return status;
}
