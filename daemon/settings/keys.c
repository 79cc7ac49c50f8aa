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
    KEY(nics, include, NICS, "all", WORDS(word_all)),
    KEY(nics, exclude, NICS, "none", WORDS(word_none)),
    KEY(nics, backend, CHOICE, "auto", WORDS(backends)),
    KEY_AT(expected_nics, nics, expected, COUNT, "0", RANGE("0", "1024"), RELOADABLE),
    KEY(nics, gid_subnet, SUBNET, "auto", WORDS(word_auto)),
    KEY(nics, pkey, COUNT, "auto", RANGE("0", "0xffff"), WORDS(word_auto)),
    KEY(nics, service_level, COUNT, "0", RANGE("0", "15")),
    KEY(nics, traffic_class, COUNT, "0", RANGE("0", "255")),
    KEY(nics, retry_count, COUNT, "7", RANGE("0", "7")),
    KEY(nics, ack_timeout, COUNT, "20", RANGE("0", "31")),
    KEY(nics, queue_pairs, COUNT, "1", RANGE("1", "32")),
    KEY(nics, adaptive_routing, CHOICE, "auto", WORDS(adaptive_routings)),
    KEY(nics, relaxed_ordering, SWITCH, "yes"),
    KEY(nics, ece, SWITCH, "yes"),
    KEY(nics, data_direct, SWITCH, "yes"),

    KEY(peers, listen, LISTENER, "0.0.0.0:" TEXT_OF(DEFAULT_PEER_PORT), RANGE("0", "65535")),
    KEY(peers, advertise, ADDRESS, "auto", WORDS(word_auto)),
    KEY(peers, allow, SUBNETS, "auto", WORDS(word_auto), RELOADABLE),
    KEY(peers, ports, PORT_RANGE, "auto", RANGE("1", "65535"), WORDS(word_auto), RELOADABLE),
    KEY(peers, deadline, SECONDS, "30s", RANGE("200ms", "1h"), RELOADABLE),

    KEY(engine, workers, COUNT, "auto", RANGE("0", "32"), WORDS(word_auto)),
    KEY(engine, cores, CORES, "all", WORDS(word_all)),
    KEY(engine, spin, DURATION, "1ms", RANGE("0", "1h")),
    KEY(engine, stall, DURATION, "auto", RANGE("1ms", "1h"), WORDS(word_auto)),
    KEY(engine, chunk, SIZE, "512KiB", RANGE("128", "64MiB"), .step = 128),

    KEY(memory, map_host, SWITCH, "yes"),

    KEY(gpu, mode, CHOICE, "auto", WORDS(gpu_modes)),
    KEY(gpu, staging, SIZE, "64MiB", RANGE("1MiB", "64MiB")),

    KEY(limits, pinned_bytes, SIZE, "4TiB", RANGE("1", "1PiB"), RELOADABLE),
    KEY(limits, registrations, COUNT, "262144", RANGE("1", "1000000000"), RELOADABLE),
    KEY(limits, connections, COUNT, "131072", RANGE("1", "1000000000"), RELOADABLE),
    KEY(limits, fds, COUNT, "4096", RANGE("1", "1000000000"), RELOADABLE),
    KEY(limits, message_size, SIZE, "1GiB", RANGE("1", "1GiB"), RELOADABLE),
    KEY(limits, strangers, COUNT, "1024", RANGE("1", "1000000000"), RELOADABLE),

    KEY(shares, classes, WEIGHTS, "none", RANGE("1", "1000"), WORDS(word_none), RELOADABLE),
    KEY(shares, users, WEIGHTS, "none", RANGE("1", "1000"), WORDS(word_none), RELOADABLE),

    KEY(metrics, listen, LISTENER, "off", RANGE("1", "65535"), WORDS(word_off)),

    KEY(log, level, CHOICE, "info", WORDS(log_levels), RELOADABLE),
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

const struct key *key_find(const char *section, const char *name, struct reason *why)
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
    reason_set(why, "unknown setting \"%.40s%s%.40s\"%s; did you mean %s.%s?", section,
               *section ? "." : "", name, *section ? "" : " outside any [section]",
               nearest->section, nearest->name);
    return NULL;
}
