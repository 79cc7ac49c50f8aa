/* doctor: variables that are ignored or harmful under Ferry. */
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/doctor.h"
#include "client/ctl/platform.h"
#include "common/duration.h"
#include "common/topology/pci_path.h"

#define IGNORED "is ignored under Ferry"
#define INSTEAD(setting) "remove it; the node's setting is " setting ", in ferryd.conf"

/* Patterns for NAME=VALUE. The first that matches applies. */
static const struct rule {
    const char *pattern;
    enum level level;
    const char *effect, *remedy;
} rules[] = {
    {"NCCL_IB_GID_INDEX=*", LEVEL_NOTE, IGNORED,
     "remove it; ferryd chooses the GID (`ferryctl explain gid`), within nics.gid_subnet if set"},
    {"NCCL_IB_ADDR_*", LEVEL_NOTE, IGNORED, INSTEAD("nics.gid_subnet")},
    {"NCCL_IB_HCA=*", LEVEL_NOTE, IGNORED, INSTEAD("nics.include")},
    {"NCCL_IB_DISABLE=*", LEVEL_NOTE, IGNORED, INSTEAD("nics.backend")},
    {"NCCL_IB_PKEY=*", LEVEL_NOTE, IGNORED, INSTEAD("nics.pkey")},
    {"NCCL_IB_SL=*", LEVEL_NOTE, IGNORED, INSTEAD("nics.service_level")},
    {"NCCL_IB_TC=*", LEVEL_NOTE, IGNORED, INSTEAD("nics.traffic_class")},
    {"NCCL_IB_TIMEOUT=*", LEVEL_NOTE, IGNORED, INSTEAD("nics.ack_timeout")},
    {"NCCL_IB_RETRY_CNT=*", LEVEL_NOTE, IGNORED, INSTEAD("nics.retry_count")},
    {"NCCL_IB_PCI_RELAXED_ORDERING=*", LEVEL_NOTE, IGNORED, INSTEAD("nics.relaxed_ordering")},
    {"NCCL_IB_QPS_PER_CONNECTION=*", LEVEL_NOTE, IGNORED, INSTEAD("nics.queue_pairs")},
    {"NCCL_IB_ADAPTIVE_ROUTING=*", LEVEL_NOTE, IGNORED, INSTEAD("nics.adaptive_routing")},
    {"NCCL_IB_ECE_ENABLE=*", LEVEL_NOTE, IGNORED, INSTEAD("nics.ece")},
    {"NCCL_IB_DATA_DIRECT=*", LEVEL_NOTE, IGNORED, INSTEAD("nics.data_direct")},
    {"NCCL_IB_*", LEVEL_NOTE, IGNORED, "remove it"},
    {"NCCL_SOCKET_NTHREADS=*", LEVEL_NOTE, IGNORED, INSTEAD("engine.workers")},
    {"NCCL_NSOCKS_PERTHREAD=*", LEVEL_NOTE, IGNORED, INSTEAD("engine.workers")},
    {"NCCL_SOCKET_IFNAME=*", LEVEL_NOTE, "steers only NCCL's own start-up, not Ferry's traffic",
     "keep it if start-up needs it; ferryd's NICs are set by nics.include"},
    {"OFI_NCCL_*", LEVEL_NOTE, IGNORED, "remove it"},
    {"FI_*", LEVEL_NOTE, IGNORED, "remove it, unless something else in the job uses libfabric"},
    {"NCCL_NET_GDR_READ=0", LEVEL_WARNING, "sends GPU data through host memory", "remove it"},
    {"NCCL_DMABUF_ENABLE=0", LEVEL_WARNING, "keeps NCCL from using dma-buf for GPUDirect",
     "remove it"},
    {"NCCL_GDR_FLUSH_DISABLE=1", LEVEL_WARNING, "may let a GPU read data before it has landed",
     "remove it"},
    {"FERRY_FALLBACK=@(1|[Yy][Ee][Ss]|[Tt][Rr][Uu][Ee])", LEVEL_WARNING,
     "lets a job run on NCCL's own transports when ferryd is down",
     "remove it, unless a slow job is better than a failed one"},
};

static void apply_rules(struct doctor *doctor, const char *variable)
{
    for (const struct rule *rule = rules; rule < rules + sizeof rules / sizeof *rules; rule++) {
        if (fnmatch(rule->pattern, variable, FNM_EXTMATCH) == 0) {
            find(doctor, rule->level, rule->remedy, "%s %s", variable, rule->effect);
            return;
        }
    }
}

static void check_gdr_level(struct doctor *doctor, const char *value)
{
    enum distance level;
    if (!distance_parse_level(value, &level))
        find(doctor, LEVEL_WARNING, "use PIX, PXB, PHB or SYS, in capitals",
             "NCCL ignores NCCL_NET_GDR_LEVEL=%s, which it does not understand", value);
    else if (level == DISTANCE_LOC)
        find(doctor, LEVEL_WARNING, "remove it; see `ferryctl explain gdr`",
             "NCCL_NET_GDR_LEVEL=%s turns GPUDirect off", value);
}

/* The value is a list such as "LL,Simple" or "^LL128", or several such as "LL;allreduce:^LL". */
static bool asks_for(const char *value, const char *protocol)
{
    struct words copy = words("%s", value);
    char *lists = copy.text;
    for (char *list; (list = strsep(&lists, ";"));) {
        list = strchr(list, ':') ? strchr(list, ':') + 1 : list;
        for (const char *name; list && *list != '^' && (name = strsep(&list, ","));)
            if (strcasecmp(name, protocol) == 0)
                return true;
    }
    return false;
}

static void check_protocols(struct doctor *doctor, const char *value)
{
    const Ferry__Report *report = doctor->node.daemon.report;
    for (size_t i = 0; report && i < report->n_nics; i++) {
        const Ferry__Nic *nic = report->nics[i];
        bool simple = strcmp(nic->order, "Simple") == 0, ll = strcmp(nic->order, "LL") == 0;
        if (nic->usable &&
            (((simple || ll) && asks_for(value, "LL128")) || (simple && asks_for(value, "LL")))) {
            find(doctor, LEVEL_ERROR, "remove it: the plugin keeps NCCL to safe protocols",
                 "NCCL_PROTO=%s asks for more order than %s keeps (%s), so connections are refused",
                 value, nic->name, nic->order);
            return;
        }
    }
}

static void check_timeout(struct doctor *doctor, const char *value)
{
    uint64_t time;
    if (*value && !seconds_parse(value, &time))
        find(doctor, LEVEL_WARNING, "give a time, such as 30, 500ms or 2min",
             "FERRY_TIMEOUT=%s is not a time, so the default applies", value);
}

void check_variables(struct doctor *doctor)
{
    const char *value;
    for (char **variable = environ; *variable; variable++)
        apply_rules(doctor, *variable);
    if ((value = getenv("NCCL_NET_GDR_LEVEL")))
        check_gdr_level(doctor, value);
    if ((value = getenv("NCCL_PROTO")))
        check_protocols(doctor, value);
    if ((value = getenv("FERRY_TIMEOUT")))
        check_timeout(doctor, value);
}

static void report_default(void *doctor, const char *line)
{
    pass(doctor, "%s", line);
}

void check_platform(struct doctor *doctor)
{
    const Ferry__Report *report = doctor->node.daemon.report;
    if (report && report->status)
        platform_explain(report->status->platform, report_default, doctor);
}
