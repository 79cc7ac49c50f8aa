#include "daemon/why/view.h"

#include <stdlib.h>

#include "daemon/conn/teardown.h"
#include "daemon/conn/waits.h"
#include "daemon/why/kin.h"
#include "daemon/why/waiting.h"

/* Beyond the time when a heartbeat was due. */
#define SILENCE_ALLOWED SECOND

enum {
    EDGES_MAX = 256,
    LOADS_MAX = 32,
    /* Of the edges that are not running, so many say why and with whom. */
    EXPLAINED_MAX = 16,
    VIEW_SIZE_MAX = FRAME_MAX_REQUEST - 256,
    /* A pause, as for a checkpoint, says nothing of who is late. */
    BUSY_SAMPLES_NEEDED = WAIT_SAMPLES - 2,
};

struct builder {
    struct scratch *scratch;
    const struct nic_use *use;
    Ferry__View *view;
    struct map edges;
    unsigned explained, load_count;
    struct load {
        uint64_t communicator, waited;
        const struct connection *busiest;
        int rank;
        bool carries[2];
    } loads[LOADS_MAX];
};

bool peer_answers(const struct peer *peer)
{
    return peer && peer_is_ready(peer) && peer_silence(peer) < SILENCE_ALLOWED;
}

static unsigned nic_index(const struct connection *connection)
{
    return (unsigned)(connection_nic(connection) - connection->node->nics);
}

void nic_use_measure(struct nic_use *use, struct node *node, uint64_t walk)
{
    *use = (struct nic_use){0};
    LIST_EACH (struct job, job, &node->jobs, in_node) {
        uint64_t *bytes = job_has_seen_walk(job, walk) ? use->own : use->others;
        LIST_EACH (struct connection, connection, &job->connections, in_job)
            bytes[nic_index(connection)] += waits_lately(connection).bytes;
    }
}

/* An old daemon names no process, so its address stands for all of them. */
static uint64_t edge_key(const struct connection *connection)
{
    uint64_t key = connection->peer_key;
    for (const char *at = connection->peer_name; *at && !connection->peer_key; at++)
        key = key * 131 + (uint8_t)*at;
    key = (key * 1000003 + connection->communicator) * 1000003 + nic_index(connection);
    return key << 2 | (uint64_t)connection->sends << 1 | 1;
}

static Ferry__Edge *edge_of(struct builder *builder, const struct connection *connection)
{
    Ferry__View *view = builder->view;
    Ferry__Edge *edge = map_get(&builder->edges, edge_key(connection));
    view->truncated |= !edge && view->n_edges == EDGES_MAX;
    if (edge || view->n_edges == EDGES_MAX)
        return edge;
    const struct nic *nic = connection_nic(connection);
    edge = view->edges[view->n_edges++] = SCRATCH_NEW(builder->scratch, edge);
    map_put(&builder->edges, edge_key(connection), edge);
    edge->peer_key = connection->peer_key;
    edge->peer_address = (char *)connection->peer_name;
    edge->peer_is_old = connection->peer_version == 1;
    edge->communicator = connection->communicator;
    edge->sends = connection->sends;
    edge->tag = connection->sends ? connection_rank(connection) : connection_peer_rank(connection);
    edge->nic = (char *)nic->info.name;
    edge->port_is_down = !nic->info.up;
    edge->job_bytes = builder->use->own[nic_index(connection)];
    edge->other_bytes = builder->use->others[nic_index(connection)];
    return edge;
}

static void explain(struct builder *builder, Ferry__Edge *edge, const struct connection *connection)
{
    if (edge->peer || builder->explained++ >= EXPLAINED_MAX)
        return;
    struct process_name peer = connection->peer_process;
    peer.rank = connection_peer_rank(connection);
    edge->peer = name_to_message(builder->scratch, &peer);
    edge->cause = scratch_text(builder->scratch, "%.300s",
                               waits_is_broken(connection) ? connection->recovery.first_cause.text
                                                           : "its daemon has gone silent");
}

static void add_state(struct builder *builder, Ferry__Edge *edge,
                      const struct connection *connection)
{
    const struct peer *peer = connection->peer;
    bool broken = waits_is_broken(connection);
    uint64_t waited = waits_now(connection);
    Ferry__Edge__State state = !peer_answers(peer) && (broken || connection->has_worked)
                                   ? FERRY__EDGE__STATE__UNREACHABLE
                               : broken ? FERRY__EDGE__STATE__RECOVERING
                                        : FERRY__EDGE__STATE__RUNNING;
    if (state == FERRY__EDGE__STATE__UNREACHABLE && !broken)
        waited = peer ? peer_silence(peer) : 0;
    if (state < edge->state || (state == edge->state && waited / MILLISECOND < edge->waited_ms))
        return;
    edge->state = state;
    edge->waited_ms = waited / MILLISECOND;
    if (state != FERRY__EDGE__STATE__RUNNING)
        explain(builder, edge, connection);
    if (waited)
        edge->wait = broken || SHARED_GET(connection->counters.waiting) == WAITING_FOR_WIRE
                         ? FERRY__EDGE__WAIT__WIRE
                         : FERRY__EDGE__WAIT__PEER;
}

/* One pause of the wire, however long, is not a slow link. */
static uint64_t steady_wire_time(const struct connection *connection)
{
    uint64_t sum = 0, worst[3] = {0};
    for (unsigned i = 0; i < WAIT_SAMPLES; i++) {
        uint64_t time = connection->window.samples[i].for_wire;
        sum += time;
        for (unsigned place = 0; place < 3; place++) {
            uint64_t lesser = time < worst[place] ? time : worst[place];
            worst[place] += time - lesser;
            time = lesser;
        }
    }
    return sum - worst[0] - worst[1] + 2 * worst[2];
}

static bool is_young(const struct connection *connection)
{
    return connection->window.count <= WAIT_SAMPLES;
}

static void add_load(struct builder *builder, const struct connection *connection,
                     const struct wait_sample *lately)
{
    struct load *load = builder->loads;
    while (load < builder->loads + builder->load_count &&
           load->communicator != connection->communicator)
        load++;
    if (load == builder->loads + LOADS_MAX || (!lately->messages && !is_young(connection)))
        return;
    if (load == builder->loads + builder->load_count)
        builder->loads[builder->load_count++] =
            (struct load){connection->communicator, .busiest = connection, .rank = -1};
    if (!lately->messages)
        return;
    load->carries[connection->sends] = true;
    /* It may send for other ranks, but receives only for itself. */
    if (connection_rank(connection) >= 0 && (load->rank < 0 || !connection->sends))
        load->rank = connection_rank(connection);
    if (lately->for_peer + lately->for_wire >= load->waited) {
        load->waited = lately->for_peer + lately->for_wire;
        load->busiest = connection;
    }
}

static void add_connection(struct builder *builder, const struct connection *connection)
{
    struct wait_sample lately = waits_lately(connection);
    add_load(builder, connection, &lately);
    Ferry__Edge *edge = edge_of(builder, connection);
    if (!edge)
        return;
    uint64_t moved_at = SHARED_GET(connection->counters.moved_at);
    uint64_t wire_us = steady_wire_time(connection) / MICROSECOND;
    add_state(builder, edge, connection);
    edge->moved_at = moved_at > edge->moved_at ? moved_at : edge->moved_at;
    edge->wire_us = wire_us > edge->wire_us ? wire_us : edge->wire_us;
    edge->bytes += lately.bytes;
}

static void describe_load(struct builder *builder, const struct load *load)
{
    const struct connection *connection = load->busiest;
    uint64_t period = connection->node->settings.waits.window / WAIT_SAMPLES;
    unsigned busy = 0;
    Ferry__Load *out = SCRATCH_NEW(builder->scratch, load);
    out->communicator = load->communicator;
    out->rank = load->rank;
    out->waited_us = load->waited / MICROSECOND;
    out->squared = waits_lately(connection).squared;
    out->waited = scratch_alloc(builder->scratch, WAIT_SAMPLES, sizeof *out->waited);
    for (; out->n_waited < WAIT_SAMPLES; out->n_waited++) {
        out->waited[out->n_waited] =
            (uint32_t)(waits_joint(connection)->samples[out->n_waited] * 1000 / period);
        busy += connection->window.samples[out->n_waited].messages > 0;
    }
    if (is_young(connection) || busy < BUSY_SAMPLES_NEEDED)
        out->n_waited = 0;
    /* One that only sends, or only receives, sets the pace by design. */
    if (is_young(connection) || (load->carries[0] && load->carries[1]))
        builder->view->loads[builder->view->n_loads++] = out;
}

static bool has_a_peer(const struct connection *connection)
{
    return waits_is_broken(connection) || (!connection->teardown && *connection->peer_name);
}

static void add_connections(struct builder *builder, struct job *job)
{
    /* If there is not room for all, those that wait matter most. */
    LIST_EACH (struct connection, connection, &job->connections, in_job)
        if (has_a_peer(connection) && waits_now(connection))
            edge_of(builder, connection);
    LIST_EACH (struct connection, connection, &job->connections, in_job)
        if (has_a_peer(connection))
            add_connection(builder, connection);
}

/* In its largest communicator. */
static int main_rank(struct job *job)
{
    const Ferry__Membership *largest = NULL;
    for (size_t i = 0; job->progress && i < job->progress->n_memberships; i++)
        if (!largest || job->progress->memberships[i]->ranks > largest->ranks)
            largest = job->progress->memberships[i];
    if (largest)
        return (int)largest->rank;
    LIST_EACH (struct connection, connection, &job->connections, in_job)
        if (job->record.world_rank < 0 && connection_rank(connection) >= 0)
            return connection_rank(connection);
    return job->record.world_rank;
}

static void describe_process(struct scratch *scratch, Ferry__View *view, struct job *job)
{
    struct node *node = job->node;
    struct process_name name = job_name(job, main_rank(job));
    uint64_t moved_at = job_moved_at(job);
    view->names = SCRATCH_NEW(scratch, names);
    view->names->key = job->key;
    view->names->process = name_to_message(scratch, &name);
    view->node = node->incarnation;
    view->quiet_ms = (node_now(node) - moved_at) / MILLISECOND;
    view->window_ms = node->settings.waits.window / MILLISECOND;
    view->starved_us = workers_starved_lately(node) / MICROSECOND;
    view->progress = job->progress;
    if (job->job_ctx && job->job_ctx->capped_at + SECOND > node_now(node))
        view->cap = job->record.cap;
    if (job->clock.suspended)
        view->stopped_ms =
            (node_time_awake(node) - job->clock.suspended_at + HEARTBEAT_PERIOD) / MILLISECOND;
    view->first_to_exit = name_to_message(scratch, &job->record.first_to_exit.who);
    view->killed = job->record.first_to_exit.killed;
}

ProtobufCBinaryData view_pack(struct scratch *scratch, struct job *job, const struct nic_use *use)
{
    struct scratch parts = {0};
    Ferry__Edge *edges[EDGES_MAX];
    Ferry__Load *loads[LOADS_MAX];
    Ferry__View view = FERRY__VIEW__INIT;
    struct builder builder = {.scratch = &parts, .use = use, .view = &view};
    view.edges = edges;
    view.loads = loads;
    teardown_note_departures(job);
    describe_process(&parts, &view, job);
    add_connections(&builder, job);
    for (unsigned i = 0; i < builder.load_count; i++)
        describe_load(&builder, &builder.loads[i]);
    while (ferry__view__get_packed_size(&view) > VIEW_SIZE_MAX) {
        view.n_edges /= 2;
        view.truncated = true;
    }
    ProtobufCBinaryData packed = scratch_pack(scratch, &view.base);
    free(builder.edges.entries);
    scratch_clear(&parts);
    return packed;
}
