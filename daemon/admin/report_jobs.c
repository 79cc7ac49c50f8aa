/* The parts of a report that are about jobs: each of them, their connections, and their totals. */
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/admin/report.h"
#include "daemon/base/alloc.h"
#include "daemon/conn/waits.h"
#include "daemon/memory/gpu_import.h"
#include "daemon/why/waiting.h"

static struct traffic job_traffic(const struct job *job)
{
    struct traffic sum = job->record.traffic;
    LIST_EACH (struct connection, connection, &job->connections, in_job) {
        struct traffic traffic = connection_traffic(connection);
        traffic_add(&sum, &traffic);
    }
    return sum;
}

static struct plugin_counts job_counts(const struct job *job)
{
    struct plugin_counts sum = job->record.counts;
    LIST_EACH (struct device, device, &job->devices, in_job)
        plugin_counts_add(&sum, plugin_counts_in(device->doorbell.arena));
    return sum;
}

static Ferry__Traffic *describe_traffic(struct report *report, struct traffic counts)
{
    Ferry__Traffic *traffic = REPORT_NEW(report, traffic);
    traffic->bytes_sent = counts.bytes_sent;
    traffic->bytes_received = counts.bytes_received;
    traffic->messages_sent = counts.messages_sent;
    traffic->messages_received = counts.messages_received;
    return traffic;
}

static Ferry__Ways *describe_ways(struct report *report, const uint64_t counts[MECHANISMS_COUNTED])
{
    Ferry__Ways *ways = REPORT_NEW(report, ways);
    ways->host_mapped = counts[MECHANISM_HOST_MAPPED];
    ways->host_shadow = counts[MECHANISM_HOST_BOUNCE];
    ways->gpu_dmabuf = counts[MECHANISM_GPU_DMABUF];
    ways->gpu_peermem = counts[MECHANISM_GPU_PEERMEM];
    ways->gpu_staged = counts[MECHANISM_GPU_STAGED];
    return ways;
}

static void add_waits(Ferry__Job *out, const struct peer_total *total)
{
    out->waiting_for_peers_ns +=
        total->waited[total->sends ? WAITING_FOR_RECEIVER : WAITING_FOR_SENDER];
    out->waiting_for_wire_ns += total->waited[WAITING_FOR_WIRE];
}

static void describe_waits(Ferry__Job *out, const struct job *job)
{
    const struct job_record *record = &job->record;
    out->stalled_ms = job_is_ending(job) ? record->stalled_ms : job_stalled_for(job) / MILLISECOND;
    out->stalls = record->stalls;
    out->last_verdict = record->verdict;
    for (unsigned i = 0; i < record->peers.count; i++)
        add_waits(out, &record->peers.items[i]);
    LIST_EACH (struct connection, connection, &job->connections, in_job) {
        struct peer_total total = waits_as_total(connection);
        add_waits(out, &total);
    }
}

static Ferry__Job *describe_job(struct report *report, const struct job *job)
{
    const struct job_record *record = &job->record;
    Ferry__Job *out = REPORT_NEW(report, job);
    out->id = job->id;
    out->pid = (uint32_t)job->owner.pid;
    out->uid = job->owner.uid;
    out->user = report_text(report, "%s", record->identity.user);
    out->process = report_text(report, "%s", record->identity.process);
    out->container = report_text(report, "%s", record->identity.container);
    out->slurm_job = report_text(report, "%s", job_record_slurm_job(record));
    out->tag = report_text(report, "%s", record->tag);
    out->state = (char *)(job->client ? "running" : "ended");
    out->started_unix_ms = record->started_unix_ms;
    out->ended_unix_ms = record->ended_unix_ms;
    out->connections = (uint32_t)job->connection_ids.count;
    out->registrations = job->region_count;
    out->pinned_bytes = job->pinned_bytes;
    out->traffic = describe_traffic(report, job_traffic(job));
    out->ways = describe_ways(report, record->mechanisms);
    out->cache_hits = job_counts(job).cache_hits;
    out->weight = record->weight;
    out->job_class = report_text(report, "%s", record->job_class);
    out->cap_bits_per_second = record->cap;
    out->faults = record->faults;
    out->failovers = record->failovers;
    out->plugin_version = report_text(report, "%s", record->release);
    out->last_error = report_text(report, "%s", record->last_error.text);
    out->last_error_code = (char *)error_name(record->last_error.code);
    out->host = report_text(report, "%s", job->node->host);
    out->pod = report_text(report, "%s", record->pod);
    out->rank = record->world_rank;
    out->exit_status = record->exit_status;
    out->outcome = (char *)(job->client ? "" : record->outcome);
    out->first_to_exit = name_to_message(&report->scratch, &record->first_to_exit.who);
    describe_waits(out, job);
    return out;
}

static Ferry__Connection *describe_peer(struct report *report, const struct peer_total *total)
{
    Ferry__Connection *out = REPORT_NEW(report, connection);
    out->direction = (char *)(total->sends ? "send" : "receive");
    out->peer = report_text(report, "%s", total->peer);
    out->state = (char *)"closed";
    out->n_nics = 1;
    out->nics = report_alloc(report, 1, sizeof(char *));
    out->nics[0] = report_text(report, "%s", total->nic);
    out->bytes = total->bytes;
    out->messages = total->messages;
    out->waiting_for_sender_ns = total->waited[WAITING_FOR_SENDER];
    out->waiting_for_receiver_ns = total->waited[WAITING_FOR_RECEIVER];
    out->waiting_for_wire_ns = total->waited[WAITING_FOR_WIRE];
    out->rank = -1;
    out->peer_rank = total->process.known ? total->process.rank : -1;
    out->peer_process = name_to_message(&report->scratch, &total->process);
    return out;
}

Ferry__Job *report_job_in_full(struct report *report, const struct job *job)
{
    Ferry__Job *out = describe_job(report, job);
    struct peer_totals peers = {0};
    for (unsigned i = 0; i < job->record.peers.count; i++)
        peer_totals_add(&peers, &job->record.peers.items[i]);
    LIST_EACH (struct connection, connection, &job->connections, in_job) {
        struct peer_total total = waits_as_total(connection);
        if (*total.peer)
            peer_totals_add(&peers, &total);
    }
    out->peers = report_alloc(report, peers.count, sizeof(Ferry__Connection *));
    for (; out->n_peers < peers.count; out->n_peers++) {
        out->peers[out->n_peers] = describe_peer(report, &peers.items[out->n_peers]);
        out->peers[out->n_peers]->job = job->id;
    }
    free(peers.items);
    return out;
}

void report_job(struct report *report, const struct job *job, size_t most)
{
    Ferry__Report *message = &report->message;
    assert(message->n_jobs < most);
    if (!message->jobs)
        message->jobs = report_alloc(report, most, sizeof(Ferry__Job *));
    message->jobs[message->n_jobs++] = describe_job(report, job);
}

static const char *state_of(const struct connection *connection)
{
    return connection->teardown                ? "closed"
           : !connection->nonce                ? "listening"
           : connection_is_working(connection) ? "running"
           : connection->has_worked            ? "recovering"
                                               : "connecting";
}

/* A wait of this node's job shows only as time in which the connection had nothing to do. */
static const char *held_up_by(const struct connection *connection)
{
    struct wait_sample lately = waits_lately(connection);
    unsigned samples =
        connection->window.count < WAIT_SAMPLES ? connection->window.count : WAIT_SAMPLES;
    uint64_t window = connection->node->settings.waits.window / WAIT_SAMPLES * samples;
    uint64_t waited = lately.for_peer + lately.for_wire;
    if (connection->job->clock.suspended)
        return "job";
    if (waits_is_broken(connection))
        return "wire";
    /* The window lags, and would go on showing the time before a stall. As in a verdict, half the
     * time will do. */
    if (waits_now(connection) >= stuck_after(connection->node) / 2)
        return SHARED_GET(connection->counters.waiting) == WAITING_FOR_WIRE ? "wire" : "peer";
    if (!samples)
        return "";
    if (waited > window / 2)
        return lately.for_peer > lately.for_wire ? "peer" : "wire";
    return connection->has_worked && !connection->job->stall.is_waiting ? "job" : "nothing";
}

static Ferry__Connection *describe_connection(struct report *report, struct connection *connection)
{
    const struct plan *plan = connection->plan;
    Ferry__Connection *out = REPORT_NEW(report, connection);
    out->id = connection->number;
    out->job = connection->job->id;
    out->direction = (char *)(connection->sends ? "send" : "receive");
    out->peer = connection->peer_name;
    out->state = (char *)state_of(connection);
    out->n_nics = plan ? plan->rail_count : connection->device->nic_count;
    out->nics = report_alloc(report, out->n_nics, sizeof(char *));
    for (size_t i = 0; i < out->n_nics; i++)
        out->nics[i] =
            connection->node->nics[plan ? plan->rails[i].nic : connection->device->nics[i]]
                .info.name;
    out->epoch = connection->epoch_number;
    out->bytes = SHARED_GET(connection->counters.bytes);
    out->messages = SHARED_GET(connection->counters.messages);
    out->waiting_for_sender_ns = waits_total(connection, WAITING_FOR_SENDER);
    out->waiting_for_receiver_ns = waits_total(connection, WAITING_FOR_RECEIVER);
    out->waiting_for_wire_ns = waits_total(connection, WAITING_FOR_WIRE);
    if (connection->communicator)
        out->communicator = report_text(report, "%016" PRIx64, connection->communicator);
    out->rank = connection_rank(connection);
    out->peer_rank = connection_peer_rank(connection);
    out->peer_process = name_to_message(&report->scratch, &connection->peer_process);
    out->held_up_by = (char *)held_up_by(connection);
    const struct error *error =
        connection->teardown ? &connection->teardown->why : &connection->recovery.first_cause;
    if (!connection_is_working(connection)) {
        out->error = report_text(report, "%s", error->text);
        out->error_code = (char *)error_name(error->code);
    }
    return out;
}

void report_connection(struct report *report, struct connection *connection, size_t most)
{
    Ferry__Report *message = &report->message;
    assert(message->n_connections < most);
    if (!message->connections)
        message->connections = report_alloc(report, most, sizeof(Ferry__Connection *));
    message->connections[message->n_connections++] = describe_connection(report, connection);
}

static uint64_t count_open_fds(void)
{
    /* Linux 6.2 and later count them, which is quicker and takes none. */
    struct stat listing;
    if (stat("/proc/self/fd", &listing) == 0 && listing.st_size)
        return (uint64_t)listing.st_size;
    uint64_t count = 0;
    DIR *fds = opendir("/proc/self/fd");
    if (!fds)
        return errno == EMFILE ? (uint64_t)getdtablesize() : 0;
    for (const struct dirent *entry; (entry = readdir(fds));)
        count += entry->d_name[0] != '.';
    closedir(fds);
    return count - 1;
}

static void describe_workers(struct report *report, const struct engine *engine,
                             Ferry__Stats *stats)
{
    struct engine_counters *counters = report_alloc(report, 1, sizeof *counters);
    stats->n_worker_bytes = engine->options.worker_count;
    stats->worker_bytes = report_alloc(report, stats->n_worker_bytes, sizeof(uint64_t));
    for (unsigned worker = 0; worker < stats->n_worker_bytes; worker++)
        stats->worker_bytes[worker] = engine_add_counters(engine, worker, counters);

    stats->truncated_sends = counters->truncated_sends;
    Ferry__Histogram *latency = stats->send_latency = REPORT_NEW(report, histogram);
    latency->n_counts = LATENCY_BUCKETS;
    latency->counts = counters->latency;
    latency->sum_ns = counters->latency_sum;
    latency->n_bounds_ns = LATENCY_BUCKETS - 1;
    latency->bounds_ns = report_alloc(report, latency->n_bounds_ns, sizeof(uint64_t));
    for (unsigned bucket = 0; bucket < latency->n_bounds_ns; bucket++)
        latency->bounds_ns[bucket] = UINT64_C(1) << (bucket + LATENCY_SHIFT);
}

static void count_errors(struct report *report, const struct totals *totals, Ferry__Stats *stats)
{
    stats->errors = report_alloc(report, ERROR_CODE_COUNT, sizeof(Ferry__ErrorCount *));
    for (enum error_code code = ERROR_NONE + 1; code < ERROR_CODE_COUNT; code++) {
        Ferry__ErrorCount *count = stats->errors[stats->n_errors++] =
            REPORT_NEW(report, error_count);
        count->code = (char *)error_name(code);
        count->count = totals->errors[code];
    }
}

void report_stats(struct report *report, struct node *node)
{
    const struct totals *totals = &node->totals;
    Ferry__Stats *stats = report->message.stats = REPORT_NEW(report, stats);
    struct traffic sum = totals->traffic;
    struct plugin_counts counts = totals->counts;
    LIST_EACH (struct job, job, &node->jobs, in_node) {
        struct traffic traffic = job_traffic(job);
        traffic_add(&sum, &traffic);
        traffic_subtract(&sum, &job->record.carried_before);
        plugin_counts_add(&counts, job_counts(job));
        stats->registrations += job->region_count;
        stats->pinned_bytes += job->pinned_bytes;
    }
    stats->traffic = describe_traffic(report, sum);
    stats->ways = describe_ways(report, totals->mechanisms);
    stats->gpu_imports = gpu_import_count();
    stats->open_fds = count_open_fds();
    stats->one_sided_puts = counts.one_sided.puts;
    stats->one_sided_gets = counts.one_sided.gets;
    stats->one_sided_signals = counts.one_sided.signals;
    stats->cache_hits = counts.cache_hits;
    stats->cache_misses = totals->cache_misses;
    stats->dmabufs_checked = totals->dmabufs_checked;
    stats->connections_opened = totals->connections_opened;
    stats->connections_failed = totals->connections_failed;
    stats->resumes = totals->resumes;
    stats->workers_starved_ns = workers_starved_lately(node);
    stats->stalls = totals->stalls;
    stats->failovers = totals->failovers;
    stats->limit_refusals = totals->limit_refusals;
    describe_workers(report, node->engine, stats);
    count_errors(report, totals, stats);
}
