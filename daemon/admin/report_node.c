/* The parts of a report that are about the node: its status, NICs, settings and events. */
#include <inttypes.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/admin/report.h"
#include "daemon/conn/waits.h"
#include "daemon/job/variables.h"
#include "daemon/node/events.h"
#include "daemon/node/job_defaults.h"
#include "daemon/node/lacks.h"
#include "daemon/settings/value.h"

/* nics.expected counts RDMA NICs on a node that has any. */
static bool has_fallen_back(const struct node *node)
{
    for (unsigned i = 0; i < node->discovery->count && *node->discovery->tcp_fallback.text; i++)
        if (node->discovery->nics[i].info.kind != NIC_TCP && !node->discovery->nics[i].left_out)
            return true;
    return false;
}

static bool has_no_address(const struct node *node)
{
    const struct settings *settings = &node->settings;
    return ip_is_loopback(&node->address.ip) && ip_is_unspecified(&settings->peers.listen.ip) &&
           ip_is_unspecified(&settings->peers.advertise);
}

static void find_problems(struct report *report, const struct node *node, Ferry__Status *status)
{
    status->problems = report_alloc(report, node->nic_count + 2 + LACKS, sizeof(char *));
    for (enum lack lack = 0; lack < LACKS; lack++)
        if (node->lacks[lack].code)
            status->problems[status->n_problems++] = (char *)node->lacks[lack].text;
    if (!status->nics_usable)
        status->problems[status->n_problems++] =
            report_text(report, "no NIC is usable; `ferryctl nics` says why%s",
                        node->nic_count ? "; to do without RDMA, set nics.backend to tcp" : "");
    else if (node->settings.expected_nics && has_fallen_back(node))
        status->problems[status->n_problems++] = report_text(
            report,
            "none of %u expected RDMA NICs is usable (nics.expected); `ferryctl nics` says why",
            node->settings.expected_nics);
    else if (status->nics_usable < node->settings.expected_nics)
        status->problems[status->n_problems++] =
            report_text(report, "%u of %u expected NICs are usable (nics.expected)",
                        status->nics_usable, node->settings.expected_nics);
    for (unsigned i = 0; i < node->nic_count; i++)
        if (!node->nics[i].info.up && nic_is_usable(&node->nics[i]))
            status->problems[status->n_problems++] =
                report_text(report, "the port of %s is down", node->nics[i].info.name);
    if (has_no_address(node))
        status->problems[status->n_problems++] =
            (char *)"this node had no address that other nodes can reach when ferryd started; give "
                    "it "
                    "one, or set peers.advertise, and restart ferryd";
    status->healthy = !status->n_problems;
}

static void find_misfits(struct report *report, const struct node *node, Ferry__Status *status)
{
    const struct subnet_list *allow = &node->settings.peers.allow;
    bool is_allowed = !allow->count;
    for (unsigned i = 0; i < allow->count; i++)
        is_allowed |= subnet_contains(&allow->subnets[i], &node->address.ip);
    for (unsigned i = 0; i < node->discovery->misfit_count; i++)
        status->warnings[status->n_warnings++] = (char *)node->discovery->misfits[i].text;
    if (node->address_is_strangers)
        status->warnings[status->n_warnings++] = report_text(
            report,
            "peers are told to dial %s, but no interface has that address (peers.advertise)",
            status->peer_address);
    if (!is_allowed)
        status->warnings[status->n_warnings++] = report_text(
            report, "peers.allow leaves out this node's own address, %s", status->peer_address);
}

static bool needs_restart(const struct node *node, const struct key *key)
{
    return node->reloaded && !key->reloadable && !value_equal(&node->settings, node->reloaded, key);
}

static void find_stale_settings(struct report *report, const struct node *node,
                                Ferry__Status *status)
{
    const char *list = NULL;
    status->reload_error = (char *)node->reload_failure.text;
    if (node->reload_failure.code)
        status->warnings[status->n_warnings++] = report_text(
            report, "the last reload failed, so the settings in force are older than the file: %s",
            status->reload_error);
    status->restart_needed = report_alloc(report, KEY_COUNT, sizeof(char *));
    for (const struct key *key = settings_keys; key < settings_keys + KEY_COUNT; key++) {
        if (!needs_restart(node, key))
            continue;
        char *name = report_text(report, "%s.%s", key->section, key->name);
        status->restart_needed[status->n_restart_needed++] = name;
        list = list ? report_text(report, "%s, %s", list, name) : name;
    }
    if (list)
        status->warnings[status->n_warnings++] =
            report_text(report, "these changed settings wait for a restart of ferryd: %s", list);
}

static void find_warnings(struct report *report, const struct node *node, Ferry__Status *status)
{
    status->warnings = report_alloc(report, 7 + MISFITS_MAX, sizeof(char *));
    find_stale_settings(report, node, status);
    find_misfits(report, node, status);
    if (node->discovery->tcp_fallback.text[0])
        status->warnings[status->n_warnings++] =
            report_text(report, TCP_FALLBACK_WARNING, node->discovery->tcp_fallback.text);
    if (node->nic_count && node->nics[0].fabric->traits.emulates_writes)
        status->warnings[status->n_warnings++] = report_text(
            report,
            "libfabric %s emulates RDMA writes on these NICs, which is slower; it makes native "
            "ones from version 1.18, on devices that have them, which p4d's do not",
            node->discovery->libfabric_version);
    if (status->nics_usable < status->nics_found)
        status->warnings[status->n_warnings++] =
            report_text(report, "%u of %u NICs are usable; `ferryctl nics` says why",
                        status->nics_usable, status->nics_found);
}

static void list_job_variables(struct report *report, const struct node *node,
                               Ferry__Status *status)
{
    unsigned allowed = job_variables_allowed(node);
    status->job_variables = report_alloc(report, JOB_VARIABLE_COUNT, sizeof(char *));
    for (unsigned bit = 0; bit < JOB_VARIABLE_COUNT; bit++)
        if (allowed >> bit & 1)
            status->job_variables[status->n_job_variables++] = (char *)job_variable_names[bit];
}

void report_status(struct report *report, struct node *node)
{
    Ferry__Status *status = report->message.status = REPORT_NEW(report, status);
    char address[SOCKET_TEXT_SIZE];
    struct rlimit locked;
    status->version = (char *)FERRY_VERSION;
    status->pid = (uint32_t)getpid();
    status->uptime_ms = (node_now(node) - node->started_at) / MILLISECOND;
    status->draining = node->drain.on;
    status->drain_reason = node->drain.reason;
    status->fabric = (char *)(node->nic_count ? nic_kind_name(node->nics[0].info.kind) : "");
    status->peer_address =
        report_text(report, "%s", socket_address_format(&node->address, address));
    status->workers = node->engine->options.worker_count;
    status->nics_usable = node_usable_nic_count(node);
    for (unsigned i = 0; i < node->discovery->count; i++)
        status->nics_found += !node->discovery->nics[i].left_out;
    LIST_EACH (struct job, job, &node->jobs, in_node) {
        status->jobs++;
        status->connections += (uint32_t)job->connection_ids.count;
        status->jobs_stalled += job->stall.reported;
        LIST_EACH (struct connection, connection, &job->connections, in_job)
            status->connections_recovering += !connection->teardown && waits_is_broken(connection);
    }
    status->gpu_mode = (char *)gpu_mode_name(node->settings.gpu.mode);
    status->maps_host_memory = node->maps_host_memory;
    if (!node->maps_host_memory)
        status->host_memory_reason = node->host_memory_why.text;
    if (getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur != RLIM_INFINITY)
        status->memlock_bytes = locked.rlim_cur;
    status->libfabric_version = (char *)(node->legacy.traits ? node->legacy.traits->library_version
                                                             : node->discovery->libfabric_version);
    status->platform =
        job_defaults_describe(report_alloc(report, 1, sizeof(struct job_defaults)), node);
    list_job_variables(report, node, status);
    lack_of_fds(node);
    find_problems(report, node, status);
    find_warnings(report, node, status);
}

static Ferry__Nic *describe_nic(struct report *report, const struct nic_info *info)
{
    Ferry__Nic *nic = REPORT_NEW(report, nic);
    char address[IP_TEXT_SIZE];
    nic->name = report_text(report, "%s", info->name);
    nic->fabric = (char *)nic_kind_name(info->kind);
    nic->up = info->up;
    nic->port = info->port;
    nic->speed_mbps = info->speed_mbps;
    nic->guid = report_text(report, "%016" PRIx64, info->guid);
    if (!ip_is_unspecified(&info->subnet.address))
        nic->address = report_text(report, "%s", ip_format(&info->subnet.address, address));
    nic->subnet_bits = info->subnet.bits;
    nic->gid_index = info->gid_index;
    nic->pci_path = report_text(report, "%s", info->pci_path);
    return nic;
}

static void describe_counters(struct report *report, const struct nic *usable, Ferry__Nic *nic)
{
    const struct nic_counters *now = &usable->counters;
    nic->counters = report_alloc(report, now->count, sizeof(Ferry__Counter *));
    for (; nic->n_counters < now->count; nic->n_counters++) {
        Ferry__Counter *counter = nic->counters[nic->n_counters] = REPORT_NEW(report, counter);
        counter->name = report_text(report, "%s", now->items[nic->n_counters].name);
        counter->kind = (char *)now->items[nic->n_counters].kind;
        counter->value = now->items[nic->n_counters].value;
        counter->rise = usable->counter_rises[nic->n_counters];
    }
}

static Ferry__Nic *describe_usable_nic(struct report *report, const struct node *node,
                                       struct nic *usable)
{
    static const char *const names[GPU_MECHANISMS] = {"dmabuf", "peermem", "staged"};
    Ferry__Nic *nic = describe_nic(report, &usable->info);
    nic->usable = nic_is_usable(usable);
    nic->drained = usable->drain.on;
    nic->backend = usable->fabric->traits.backend;
    nic->order = (char *)write_order_name(nic_order(usable));
    nic->gpu_direct = usable->gpu_way != FERRY__GPU_WAY__GPU_WAY_NONE;
    nic->emulated_writes = usable->fabric->traits.emulates_writes;
    nic->flaps = usable->flaps;
    nic->faults = usable->faults;
    uint64_t troubled_at =
        usable->flapped_at > usable->faulted_at ? usable->flapped_at : usable->faulted_at;
    nic->trouble_age_ms = troubled_at ? (node_now(node) - troubled_at) / MILLISECOND : 0;
    const char *data_direct = usable->fabric->traits.data_direct_path;
    nic->nccl_pci_path = report_text(
        report, "%s",
        usable->gpu_way == FERRY__GPU_WAY__GPU_WAY_DMABUF && *data_direct ? data_direct
                                                                          : usable->info.card_path);
    describe_counters(report, usable, nic);
    nic->n_gpu_mechanisms = GPU_MECHANISMS;
    nic->gpu_mechanisms = report_alloc(report, GPU_MECHANISMS, sizeof(Ferry__GpuMechanism *));
    for (unsigned mechanism = 0; mechanism < GPU_MECHANISMS; mechanism++) {
        Ferry__GpuMechanism *out = nic->gpu_mechanisms[mechanism] =
            REPORT_NEW(report, gpu_mechanism);
        out->name = (char *)names[mechanism];
        out->works = usable->gpu[mechanism].works;
        out->reason = usable->gpu[mechanism].why.text;
    }
    return nic;
}

static void count_connections(const struct node *node, uint32_t counts[NICS_MAX])
{
    LIST_EACH (struct job, job, &node->jobs, in_node)
        LIST_EACH (struct connection, connection, &job->connections, in_job)
            for (unsigned i = 0; connection->plan && i < connection->plan->rail_count; i++)
                counts[connection->plan->rails[i].nic]++;
}

void report_nics(struct report *report, struct node *node)
{
    uint32_t connections[NICS_MAX] = {0};
    count_connections(node, connections);
    struct engine_counters counters = {0};
    for (unsigned worker = 0; worker < node->engine->options.worker_count; worker++)
        engine_add_counters(node->engine, worker, &counters);

    report->message.n_nics = node->discovery->count;
    report->message.nics = report_alloc(report, node->discovery->count, sizeof(Ferry__Nic *));
    for (unsigned i = 0; i < node->discovery->count; i++) {
        const struct discovered_nic *found = &node->discovery->nics[i];
        Ferry__NicKey key = nic_key(&found->info);
        int usable = found->fabric ? node_find_nic(node, &key) : -1;
        Ferry__Nic *nic;
        if (usable >= 0) {
            nic = describe_usable_nic(report, node, &node->nics[usable]);
            nic->connections = connections[usable];
            if (nic->drained)
                nic->reason = report_text(report, "it is drained%s%s",
                                          *node->nics[usable].drain.reason ? ": " : "",
                                          node->nics[usable].drain.reason);
            else if (!nic->usable)
                nic->reason = report_text(report, "%s", found->unusable.text);
            nic->bytes_sent = counters.bytes_sent[usable];
            nic->bytes_received = counters.bytes_received[usable];
        } else {
            nic = describe_nic(report, &found->info);
            nic->left_out = found->left_out;
            nic->reason = found->fabric ? report_text(report, "at most %d NICs are used", NICS_MAX)
                                        : report_text(report, "%s", found->unusable.text);
        }
        report->message.nics[i] = nic;
    }
}

static char *describe_origin(struct report *report, const struct node *node, int line)
{
    static const char *const others[] = {[-FROM_DEFAULT] = "default",
                                         [-FROM_OPTION] = "-o",
                                         [-FROM_LOOPBACK] = "--loopback",
                                         [-FROM_KERNEL] = "kernel"};
    return line > 0 ? report_text(report, "%s:%d", node->settings_path, line)
                    : (char *)others[-line];
}

void report_settings(struct report *report, const struct node *node)
{
    report->message.n_settings = KEY_COUNT;
    report->message.settings = report_alloc(report, KEY_COUNT, sizeof(Ferry__Setting *));
    for (unsigned i = 0; i < KEY_COUNT; i++) {
        Ferry__Setting *setting = report->message.settings[i] = REPORT_NEW(report, setting);
        setting->name =
            report_text(report, "%s.%s", settings_keys[i].section, settings_keys[i].name);
        setting->value = (char *)node->settings.written[i].text;
        setting->origin = describe_origin(report, node, node->settings.written[i].line);
        setting->reloadable = settings_keys[i].reloadable;
        setting->needs_restart = needs_restart(node, &settings_keys[i]);
        if (setting->needs_restart)
            setting->next_value = node->reloaded->written[i].text;
        setting->digest = value_digest(&node->settings, &settings_keys[i]);
    }
}

static Ferry__Event *describe_event(struct report *report, const struct event *kept)
{
    Ferry__Event *event = REPORT_NEW(report, event);
    event->id = kept->id;
    event->unix_ms = kept->unix_ms;
    event->kind = (char *)kept->kind;
    event->nic = report_text(report, "%s", kept->nic);
    event->peer = report_text(report, "%s", kept->peer);
    event->job = kept->job;
    event->error_code = (char *)error_name(kept->what.code);
    event->text = report_text(report, "%s", kept->what.text);
    return event;
}

void report_events(struct report *report, struct node *node, uint64_t after)
{
    const struct event_log *log = node->events;
    if (log->last_id > EVENTS_KEPT && after < log->last_id - EVENTS_KEPT)
        after = log->last_id - EVENTS_KEPT;
    report->message.events = report_alloc(report, EVENTS_KEPT, sizeof(Ferry__Event *));
    for (uint64_t id = after; id < log->last_id; id++)
        report->message.events[report->message.n_events++] =
            describe_event(report, log->kept[(id + 1) % EVENTS_KEPT]);
}
