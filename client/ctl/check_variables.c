/* doctor: variables that are ignored or harmful under Ferry. */
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/doctor.h"
#include "client/ctl/equivalents.h"
#include "client/ctl/platform.h"
#include "common/duration.h"
#include "common/topology/pci_path.h"

/* Patterns for NAME=VALUE. The first that matches applies. */
static const struct rule {
    const char *pattern;
    enum level level;
    const char *effect, *remedy;
} rules[] = {
    {"NCCL_SOCKET_IFNAME=*", LEVEL_NOTE, "steers only NCCL's own start-up, not Ferry's traffic",
     "keep it if start-up needs it; ferryd's NICs are set by nics.include"},
    {"NCCL_NET_GDR_READ=0", LEVEL_WARNING, "sends GPU data through host memory", "remove it"},
    {"NCCL_DMABUF_ENABLE=0", LEVEL_WARNING, "keeps NCCL from using dma-buf for GPUDirect",
     "remove it"},
    {"NCCL_GDR_FLUSH_DISABLE=1", LEVEL_WARNING, "may let a GPU read data before it has landed",
     "remove it"},
    {"FERRY_FALLBACK=@(1|[Yy][Ee][Ss]|[Tt][Rr][Uu][Ee])", LEVEL_WARNING,
     "lets a job run on NCCL's own transports when ferryd is down",
     "remove it, unless a slow job is better than a failed one"},
};

static bool may_be_set(const struct doctor *doctor, const char *name)
{
    const Ferry__Report *report = doctor->node.daemon.report;
    for (size_t i = 0; report && report->status && i < report->status->n_job_variables; i++)
        if (strcmp(report->status->job_variables[i], name) == 0)
            return true;
    return false;
}

static void check_if_ignored(struct doctor *doctor, const char *variable)
{
    const struct words name = words("%.*s", (int)strcspn(variable, "="), variable);
    const struct equivalent *equivalent = equivalent_of(name.text);
    /* check_plugin sees to those that choose the network. */
    if (!equivalent || strncmp(variable, "NCCL_NET", strlen("NCCL_NET")) == 0)
        return;
    const char *setting = equivalent->kind == AS_NICS && strstr(variable, "=^")
                              ? "nics.exclude"
                              : equivalent->setting;
    const struct words remedy = setting ? words("remove it; the node's setting is %s, in "
                                                "ferryd.conf, which `ferryctl migrate` writes",
                                                setting)
                                        : words("remove it; %s", equivalent->advice);
    if (may_be_set(doctor, name.text))
        pass(doctor, "%s is honoured (nics.job_variables)", variable);
    else
        find(doctor, LEVEL_NOTE, remedy.text, "%s is ignored under Ferry", variable);
}

static void apply_rules(struct doctor *doctor, const char *variable)
{
    for (const struct rule *rule = rules; rule < rules + sizeof rules / sizeof *rules; rule++) {
        if (fnmatch(rule->pattern, variable, FNM_EXTMATCH) == 0) {
            find(doctor, rule->level, rule->remedy, "%s %s", variable, rule->effect);
            return;
        }
    }
    check_if_ignored(doctor, variable);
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
