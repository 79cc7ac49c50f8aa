/* conns: connections summed by peer and direction, with what they waited for. */
#include <string.h>

#include "client/ctl/ask.h"
#include "client/ctl/table.h"

struct flow {
    const char *peer;
    bool sending;
    unsigned connections, not_running;
    uint64_t bytes, sender_ns, receiver_ns, wire_ns;
};

static uint64_t waited(const struct flow *flow)
{
    return flow->sender_ns + flow->receiver_ns + flow->wire_ns;
}

static uint64_t waited_for_peer(const struct flow *flow)
{
    return flow->sending ? flow->receiver_ns : flow->sender_ns;
}

/* For each connection, so that a peer with many does not stand out for that alone. */
static uint64_t lateness(const struct flow *flow)
{
    return waited_for_peer(flow) / flow->connections;
}

static int latest_first(const void *left, const void *right)
{
    const struct flow *a = left, *b = right;
    if (lateness(a) != lateness(b))
        return lateness(a) < lateness(b) ? 1 : -1;
    return strverscmp(a->peer, b->peer);
}

static void add_connection(struct flow *flows, size_t *count, const Ferry__Connection *connection)
{
    bool sending = strcmp(connection->direction, "send") == 0;
    struct flow *flow = flows;
    while (flow < flows + *count &&
           (flow->sending != sending || strcmp(flow->peer, connection->peer) != 0))
        flow++;
    if (flow == flows + *count)
        flows[(*count)++] = (struct flow){.peer = connection->peer, .sending = sending};
    flow->connections++;
    flow->not_running += strcmp(connection->state, "connecting") == 0 ||
                         strcmp(connection->state, "recovering") == 0;
    flow->bytes += connection->bytes;
    flow->sender_ns += connection->waiting_for_sender_ns;
    flow->receiver_ns += connection->waiting_for_receiver_ns;
    flow->wire_ns += connection->waiting_for_wire_ns;
}

/* Waited for over twice as long as the median of the other peers. `flows` is sorted. */
static bool is_straggler(const struct flow *flows, size_t count, const struct flow *flow)
{
    size_t others = 0, seen = 0;
    for (size_t i = 0; i < count; i++)
        others += &flows[i] != flow && flows[i].sending == flow->sending;
    for (size_t i = 0; i < count; i++)
        if (&flows[i] != flow && flows[i].sending == flow->sending && seen++ == others / 2)
            return lateness(flow) / 2 > lateness(&flows[i]);
    return false;
}

static struct words verdict(const struct flow *flows, size_t count, const struct flow *flow)
{
    uint64_t peer = waited_for_peer(flow), local = waited(flow) - peer - flow->wire_ns;
    const char *culprit = flow->wire_ns >= local ? "the wire" : "this node's job";
    if (peer > local && peer > flow->wire_ns)
        culprit = is_straggler(flows, count, flow) ? "the peer's job: STRAGGLER" : "the peer's job";
    if (!waited(flow))
        culprit = "-";
    return flow->not_running ? words("%s (%u connecting or recovering)", culprit, flow->not_running)
                             : words("%s", culprit);
}

static struct words share(const struct flow *flow, uint64_t part)
{
    return waited(flow) ? words("%.0f%%", 100.0 * (double)part / (double)waited(flow)) : words("-");
}

static void print_flows(const struct flow *flows, size_t count)
{
    struct table table = {0};
    TABLE_ROW(&table, "PEER", "WAY", ">CONNS", ">BYTES", ">WAITED", ">SENDER", ">RECEIVER", ">WIRE",
              "MOSTLY FOR");
    for (const struct flow *flow = flows; flow < flows + count; flow++)
        TABLE_ROW(&table, flow->peer, flow->sending ? "send" : "receive",
                  as_number(flow->connections).text, as_bytes(flow->bytes).text,
                  as_duration(waited(flow)).text, share(flow, flow->sender_ns).text,
                  share(flow, flow->receiver_ns).text, share(flow, flow->wire_ns).text,
                  verdict(flows, count, flow).text);
    table_print(&table);
}

static void print_connections(const Ferry__Report *report)
{
    struct flow *flows = must(calloc(report->n_connections + 1, sizeof *flows));
    size_t count = 0, listening = 0;
    for (size_t i = 0; i < report->n_connections; i++) {
        if (*report->connections[i]->peer)
            add_connection(flows, &count, report->connections[i]);
        else
            listening++;
    }
    qsort(flows, count, sizeof *flows, latest_first);
    print_flows(flows, count);
    free(flows);

    if (listening)
        say("%s with no peer yet", as_count(listening, "connection").text);
    for (size_t i = 0; i < report->n_connections; i++) {
        const Ferry__Connection *connection = report->connections[i];
        if (*connection->error)
            say("job %s, %s, peer %s: %s", as_number(connection->job).text, connection->direction,
                or_dash(connection->peer), connection->error);
    }
}

int command_conns(const struct invocation *call)
{
    return show_report(call, QUERY(.connections = true), "connections", print_connections);
}
