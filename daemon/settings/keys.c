#include "daemon/settings/keys.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>

#include "daemon/settings/spelling.h"
#include "proto/paths.h"

#define QUOTED(text) #text
#define TEXT_OF(macro) QUOTED(macro)

static const struct choice word_auto[] = {{.word = "auto"}, {0}};
static const struct choice word_none[] = {{.word = "none"}, {0}};
static const struct choice word_all[] = {{.word = "all"}, {"any", 0, true}, {"auto", 0, true}, {0}};
static const struct choice word_off[] = {
    {.word = "off"}, {"no", 0, true}, {"false", 0, true}, {"none", 0, true}, {0},
};
static const struct choice backends[] = {
    {"auto", BACKEND_AUTO, false},
    {"verbs", BACKEND_VERBS, false},
    {"libfabric", BACKEND_LIBFABRIC, false},
    {"tcp", BACKEND_TCP, false},
    {0},
};
static const struct choice adaptive_routings[] = {
    {"auto", ADAPTIVE_ROUTING_AUTO, false}, {"yes", ADAPTIVE_ROUTING_ON, false},
    {"no", ADAPTIVE_ROUTING_OFF, false},    {"on", ADAPTIVE_ROUTING_ON, true},
    {"off", ADAPTIVE_ROUTING_OFF, true},    {"true", ADAPTIVE_ROUTING_ON, true},
    {"false", ADAPTIVE_ROUTING_OFF, true},  {"1", ADAPTIVE_ROUTING_ON, true},
    {"0", ADAPTIVE_ROUTING_OFF, true},      {0},
};
static const struct choice gpu_modes[] = {
    {"auto", GPU_MODE_AUTO, false}, {"staged", GPU_MODE_STAGED, false},
    {"off", GPU_MODE_OFF, false},   {"no", GPU_MODE_OFF, true},
    {"false", GPU_MODE_OFF, true},  {0},
};
static const struct choice log_levels[] = {
    {"error", LOG_ERR, false},
    {"warning", LOG_WARNING, false},
    {"info", LOG_INFO, false},
    {"debug", LOG_DEBUG, false},
    {"err", LOG_ERR, true},
    {"warn", LOG_WARNING, true},
    {0},
};

static const struct choice join_words[] = {
    {"auto", JOIN_NICS_AUTO, false}, {"yes", JOIN_NICS_YES, false},
    {"no", JOIN_NICS_NO, false},     {"on", JOIN_NICS_YES, true},
    {"off", JOIN_NICS_NO, true},     {"true", JOIN_NICS_YES, true},
    {"false", JOIN_NICS_NO, true},   {0},
};

#define KEY_AT(field, group, key, kind, ...)                                                      \
    {                                                                                             \
#group, #key, offsetof(struct settings, field), sizeof(((struct settings *)NULL)->field), \
            VALUE_##kind, .preset = __VA_ARGS__                                                   \
    }
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a member's name cannot take them */
#define KEY(group, key, kind, ...) KEY_AT(group.key, group, key, kind, __VA_ARGS__)
#define RANGE(least, most) .min = (least), .max = (most)
#define WORDS(list) .words = (list)
#define RELOADABLE .reloadable = true

_Static_assert(WORKERS_MAX == 32, "engine.workers has this range");

const struct key settings_keys[] = {
    KEY(nics, include, NICS, "all", WORDS(word_all),
        .meaning = "The NICs to use, by exact name. A name is a device such as mlx5_0, a "
                   "DEVICE:PORT, or a network interface for TCP."),
    KEY(nics, exclude, NICS, "none", WORDS(word_none),
        .meaning = "The NICs to leave alone, such as those for storage. They are named as in "
                   "`nics.include`."),
    KEY(nics, backend, CHOICE, "auto", WORDS(backends),
        .meaning = "How the NICs are driven. auto takes verbs for InfiniBand and RoCE, libfabric "
                   "for EFA, and TCP only on a node with no RDMA NIC."),
    KEY_AT(expected_nics, nics, expected, COUNT, "0", RANGE("0", "1024"), RELOADABLE,
           .meaning = "How many NICs the node should have. With fewer usable ones, it reports "
                      "itself unhealthy."),
    KEY(nics, gid_subnet, SUBNET, "auto", WORDS(word_auto),
        .meaning = "The subnet, such as 10.1.0.0/16, from which each port's GID is chosen. Set "
                   "it if a RoCE port has addresses on several networks."),
    KEY(nics, pkey, COUNT, "auto", RANGE("0", "0xffff"), WORDS(word_auto),
        .meaning = "The InfiniBand partition, given as the key's value and not its index. auto "
                   "takes the port's first full-member key."),
    KEY(nics, service_level, COUNT, "0", RANGE("0", "15"),
        .meaning = "The InfiniBand service level."),
    KEY(nics, traffic_class, COUNT, "0", RANGE("0", "255"),
        .meaning = "The RoCE traffic class, which is four times the DSCP plus the ECN bits."),
    KEY_AT(job_variables, nics, job_variables, JOB_VARIABLES, "none", WORDS(word_none), RELOADABLE,
           .meaning =
               "Which of NCCL_IB_TC, NCCL_IB_SL and NCCL_IB_HCA a job may set for itself, or "
               "all. A job that sets another is told that it is ignored."),
    KEY(nics, retry_count, COUNT, "7", RANGE("0", "7"),
        .meaning = "How many times the NIC resends a packet before it reports a fault. Soft-RoCE "
                   "takes 7 to mean for ever."),
    KEY(nics, ack_timeout, COUNT, "20", RANGE("0", "31"),
        .meaning = "How long the NIC waits before it resends: 4.096 us times 2 to this power, so "
                   "20 is 4.3 s. With 0 it never resends."),
    KEY(nics, queue_pairs, COUNT, "1", RANGE("1", "32"),
        .meaning = "How many queue pairs a connection has on each rail. With several, a RoCE "
                   "network can spread it over several paths. The smaller of the two nodes' "
                   "values applies."),
    KEY(nics, adaptive_routing, CHOICE, "auto", WORDS(adaptive_routings),
        .meaning = "Send long writes so that switches may route them adaptively. auto does so on "
                   "InfiniBand, and not on RoCE."),
    KEY(nics, relaxed_ordering, SWITCH, "yes",
        .meaning = "Use PCI relaxed ordering for jobs' buffers, as NCCL does."),
    KEY(nics, ece, SWITCH, "yes",
        .meaning = "Let two NICs agree on congestion control and other options as they connect "
                   "(enhanced connection establishment)."),
    KEY(nics, data_direct, SWITCH, "yes",
        .meaning = "Reach GPU memory through a NIC's Data Direct function, where it has one."),
    KEY(nics, efa_direct, SWITCH, "yes",
        .meaning = "Use libfabric's efa-direct where the device and the library have it. Set it to "
                   "no on all nodes while some have a libfabric before 2.1."),

    KEY_AT(nics.platform.product, platform, product, TEXT, "auto", WORDS(word_auto),
           .meaning = "The kind of machine, such as p5.48xlarge, whose built-in defaults jobs get. "
                      "auto reads it from DMI, and none takes no built-in defaults."),
    KEY_AT(nics.platform.latency, platform, latency, DURATION, "auto", RANGE("1us", "1s"),
           WORDS(word_auto),
           .meaning = "The network's latency as NCCL is told it, by which it chooses algorithms."),
    KEY_AT(nics.platform.variables, platform, variables, VARIABLES, "none", WORDS(word_none),
           .meaning = "More defaults for jobs, as NCCL_NAME=VALUE with spaces between them. They "
                      "replace the built-in ones of the same names, and a job's own win."),
    KEY_AT(nics.platform.topology_file, platform, topology_file, TEXT, "auto", WORDS(word_auto),
           .meaning = "A file of up to 1 MiB that jobs get as NCCL_TOPO_FILE. auto makes one "
                      "where the platform is known to hide its real topology."),
    KEY_AT(nics.platform.join_nics, platform, join_nics, CHOICE, "auto", WORDS(join_words),
           .meaning =
               "Have NCCL join the NICs on each GPU's PCIe switch into one device. auto does "
               "so where the platform calls for it."),

    KEY(peers, listen, LISTENER, "0.0.0.0:" TEXT_OF(DEFAULT_PEER_PORT), RANGE("0", "65535"),
        .meaning = "The ADDRESS:PORT on which other daemons reach this one. Write [::]:7483 for "
                   "IPv6. Port 0 picks a free port, and a restart in the same runtime directory "
                   "keeps that port."),
    KEY(peers, advertise, ADDRESS, "auto", WORDS(word_auto),
        .meaning = "The address that other daemons are told to dial. auto takes the address in "
                   "`peers.listen`. If that is 0.0.0.0 or [::], it takes that of the default "
                   "route, but not a VPN's or a container bridge's, and listens for IPv6 too if "
                   "the address is IPv6."),
    KEY(peers, allow, SUBNETS, "auto", WORDS(word_auto), RELOADABLE,
        .meaning = "The subnets that this daemon may dial. With auto, a daemon that listens on "
                   "loopback dials only loopback. Any other daemon dials its own address, and "
                   "any unicast address that is neither loopback nor link-local. It also dials "
                   "169.254 addresses if it has one itself, but never a cloud's metadata service."),
    KEY(peers, ports, PORT_RANGE, "auto", RANGE("1", "65535"), WORDS(word_auto), RELOADABLE,
        .meaning = "The PORT or FIRST-LAST that this daemon may dial. auto is the port in "
                   "peers.listen, or any unprivileged port if that is 0 or on loopback."),
    KEY(peers, deadline, SECONDS, "30s", RANGE("200ms", "1h"), RELOADABLE,
        .meaning = "How long a fault may last before jobs get an error. A bare number is "
                   "seconds."),
    KEY(peers, key_file, TEXT, "none", WORDS(word_none), RELOADABLE,
        .meaning = "A file with the cluster's key, which only ferryd's user may read. With it, "
                   "daemons talk over TLS, and whoever lacks the key gets nothing. `ferryctl "
                   "check` needs it."),

    KEY(engine, workers, COUNT, "auto", RANGE("0", "32"), WORDS(word_auto),
        .meaning = "How many threads move data. auto, or 0, takes one for each RDMA NIC but at "
                   "most a quarter of the cores, or three eighths of the cores for TCP, and "
                   "never more than 8."),
    KEY(engine, cores, CORES, "all", WORDS(word_all),
        .meaning = "Cores for the workers, such as 2-5, 58-61. Each worker is bound to one, and "
                   "`engine.workers=auto` starts one for each. With all, a worker may run anywhere "
                   "near its NICs."),
    KEY(engine, spin, DURATION, "1ms", RANGE("0", "1h"),
        .meaning = "How long an idle worker polls before it sleeps. A longer time costs "
                   "processor time, and spares the next message a wake-up."),
    KEY(engine, stay_awake, DURATION, "100ms", RANGE("0", "1h"),
        .meaning = "How long after a job's last request its worker goes on polling, so that the "
                   "next step pays for no wake-up. It stops sooner if its core is wanted."),
    KEY(engine, stall, DURATION, "auto", RANGE("1ms", "1h"), WORDS(word_auto),
        .meaning = "How long a rail may stay silent before Ferry gives it up. auto is 750ms, "
                   "except that with verbs a rail that has worked gets as long as the NIC "
                   "resends, up to seven eighths of `peers.deadline`, in case the cause is "
                   "congestion."),
    KEY(engine, chunk, SIZE, "auto", RANGE("128", "64MiB"), WORDS(word_auto), .step = 128,
        .meaning = "The largest single write, which must be a multiple of 128 bytes. Longer "
                   "messages are cut up and spread over the connection's rails and workers. auto "
                   "is 512KiB on TCP, 2MiB on EFA and 1MiB on other RDMA."),

    KEY(memory, map_host, SWITCH, "yes",
        .meaning = "Map jobs' host memory where privileges allow. With no, it is always copied."),

    KEY(gpu, mode, CHOICE, "auto", WORDS(gpu_modes),
        .meaning = "How GPU memory is reached. auto offers NCCL GPUDirect on the NICs that pass "
                   "a trial registration. staged has the daemon copy GPU memory through pinned "
                   "host buffers. off leaves the copying to NCCL."),
    KEY(gpu, staging, SIZE, "64MiB", RANGE("1MiB", "64MiB"),
        .meaning = "How much pinned host memory each job gets when its GPU memory is staged."),

    KEY(limits, pinned_bytes, SIZE, "4TiB", RANGE("1", "1PiB"), RELOADABLE,
        .meaning = "How much host and GPU memory each user may have registered."),
    KEY(limits, registrations, COUNT, "262144", RANGE("1", "1000000000"), RELOADABLE,
        .meaning = "How many memory registrations each user may hold. The daemon lowers this to "
                   "half of `vm.max_map_count`, or to three quarters of its limit on open files, "
                   "if either is less."),
    KEY(limits, connections, COUNT, "131072", RANGE("1", "1000000000"), RELOADABLE,
        .meaning = "How many connections and listeners each user may hold."),
    KEY(limits, fds, COUNT, "4096", RANGE("1", "1000000000"), RELOADABLE,
        .meaning = "How many of the daemon's file descriptors each user's sockets and jobs may "
                   "hold."),
    KEY(limits, message_size, SIZE, "1GiB", RANGE("1", "1GiB"), RELOADABLE,
        .meaning = "The largest message that a job may send."),
    KEY(limits, strangers, COUNT, "1024", RANGE("1", "1000000000"), RELOADABLE,
        .meaning = "How many connections from other nodes may be open, in all, that have not yet "
                   "presented a job's token."),

    KEY(shares, classes, WEIGHTS, "none", RANGE("1", "1000"), WORDS(word_none), RELOADABLE,
        .meaning = "The weights by which jobs share a busy NIC, as NAME:WEIGHT pairs such as "
                   "serving:8, batch:1. A job has the weight of its FERRY_CLASS, or else that of "
                   "its user, or else 1."),
    KEY(shares, users, WEIGHTS, "none", RANGE("1", "1000"), WORDS(word_none), RELOADABLE,
        .meaning = "The users' weights, as NAME:WEIGHT pairs by user name or number, such as "
                   "ann:4, 1001:2."),
    KEY(shares, members, MEMBERS, "none", WORDS(word_none), RELOADABLE,
        .meaning = "Who may use a class, as CLASS:USER and CLASS:@GROUP pairs such as serving:ann, "
                   "serving:@ops. A class that is not named here is open to everyone."),
    KEY(shares, class_caps, RATES, "none", RANGE("1Mbit", "100Tbit"), WORDS(word_none), RELOADABLE,
        .meaning = "The most that all of a class's jobs on this node may send, and also the most "
                   "that they may receive, as NAME:RATE pairs such as batch:50Gbit."),
    KEY(shares, user_caps, RATES, "none", RANGE("1Mbit", "100Tbit"), WORDS(word_none), RELOADABLE,
        .meaning = "The same for all of a user's jobs, by user name or number. A job is held to "
                   "both its user's cap and its class's."),

    KEY(waits, window, SECONDS, "10s", RANGE("2s", "1h"), RELOADABLE,
        .meaning = "The recent time by which `ferryctl why` judges slow links and late ranks. It "
                   "takes a job for stuck after half of this. Raise it above the length of a "
                   "training step. A bare number is seconds."),
    KEY(waits, stall, SECONDS, "30s", RANGE("1s", "24h"), WORDS(word_off), RELOADABLE,
        .meaning = "How long a job may wait with no message moving before that is reported as a "
                   "stall, in the events, the metrics and the job's own log. A stall never fails "
                   "a job. A bare number is seconds."),

    KEY(history, size, SIZE, "64MiB", RANGE("1MiB", "64GiB"), WORDS(word_off),
        .meaning = "How large the history of jobs and events may grow. The oldest are deleted to "
                   "make room."),

    KEY(metrics, listen, LISTENER, "off", RANGE("1", "65535"), WORDS(word_off),
        .meaning = "An ADDRESS:PORT, such as 0.0.0.0:9483, on which to serve /metrics to "
                   "Prometheus. It asks for no password."),

    KEY(log, level, CHOICE, "info", WORDS(log_levels), RELOADABLE,
        .meaning = "The least severe messages to log."),
};

const char *gpu_mode_name(enum gpu_mode mode)
{
    for (const struct choice *choice = gpu_modes; choice->word; choice++)
        if (choice->value == (int)mode)
            return choice->word;
    return "unknown";
}

/* A right name in the wrong section is nearer than a wrong name in the right one, and a part of a
 * name, as "pinned" is of "pinned_bytes", counts as one slip. */
static unsigned distance_to(const struct key *key, const char *section, const char *name)
{
    unsigned slips = spelling_distance(key->name, name);
    if (slips && strlen(name) > 2 && (strcasestr(key->name, name) || strcasestr(name, key->name)))
        slips = 1;
    unsigned section_slips = spelling_distance(key->section, section);
    return 2 * slips + (section_slips > 2 ? 3 : section_slips);
}

const struct key *key_find(const char *section, const char *name, struct error *why)
{
    char prefix[41];
    const char *dot = strchr(name, '.');
    if (dot) {
        snprintf(prefix, sizeof prefix, "%.*s", (int)(dot - name), name);
        section = prefix;
        name = dot + 1;
    }

    const struct key *nearest = settings_keys;
    unsigned least = UINT_MAX;
    for (const struct key *key = settings_keys; key < settings_keys + KEY_COUNT; key++) {
        unsigned distance = distance_to(key, section, name);
        if (distance < least) {
            least = distance;
            nearest = key;
        }
    }
    if (least == 0)
        return nearest;
    error_set(why, ERROR_SETTINGS, "unknown setting \"%.40s%s%.40s\"%s; did you mean %s.%s?",
              section, *section ? "." : "", name, *section ? "" : " outside any [section]",
              nearest->section, nearest->name);
    return NULL;
}
