#include <string.h>

#include "client/ctl/cluster_steps.h"

/* These are meant to differ from node to node, or concern no other. */
static const char *const own_settings[] = {"nics.include", "nics.exclude",    "nics.gid_subnet",
                                           "peers.listen", "peers.advertise", "peers.key_file",
                                           "engine.cores", "metrics.listen",  "log.level"};

struct question {
    struct cluster *cluster;
    struct host *host;
};

static void blame_host(struct cluster *cluster, const struct host *host, const char *kind,
                       const char *text)
{
    add_finding(cluster, (struct finding){"node", kind, .hosts = {host}}, "%s", text);
}

static void find_rails(struct host *host)
{
    host->rails = must(calloc(host->report->n_nics + 1, sizeof *host->rails));
    for (size_t i = 0; i < host->report->n_nics; i++) {
        const Ferry__Nic *nic = host->report->nics[i];
        struct rail rail = {host, nic, .subnet.bits = (uint8_t)nic->subnet_bits};
        ip_parse(nic->address, &rail.subnet.address);
        if (nic->usable)
            host->rails[host->rail_count++] = rail;
    }
}

static void take_report(void *context, const Ferry__Result *result)
{
    const struct question *question = context;
    struct host *host = question->host;
    if (!result->report || !result->report->status) {
        blame_host(question->cluster, host, "unreachable", result->failure);
        return;
    }
    uint8_t *bytes = must(malloc(ferry__report__get_packed_size(result->report) + 1));
    host->report =
        must(ferry__report__unpack(NULL, ferry__report__pack(result->report, bytes), bytes));
    free(bytes);
    find_rails(host);
}

/* One thing about a host, in words, and a number that is the same for hosts that agree. */
struct trait {
    uint64_t digest;
    struct words text;
};

static struct trait trait_of(struct words text)
{
    struct trait trait = {0, text};
    for (const char *at = text.text; *at; at++)
        trait.digest = trait.digest * 131 + (uint8_t)*at;
    return trait;
}

typedef struct trait trait_reader(const struct host *host, const char *name);

static struct trait read_version(const struct host *host, const char *name)
{
    (void)name;
    return trait_of(words("%s", host->report->status->version));
}

static struct trait read_nics(const struct host *host, const char *name)
{
    (void)name;
    const Ferry__Status *status = host->report->status;
    return trait_of(words("%zu, on %s through %s%s%s", host->rail_count, or_dash(status->fabric),
                          host->rail_count ? host->rails->nic->backend : "nothing",
                          strcmp(status->fabric, "efa") == 0 ? " " : "",
                          strcmp(status->fabric, "efa") == 0 ? status->libfabric_version : ""));
}

static struct trait read_speeds(const struct host *host, const char *name)
{
    (void)name;
    uint64_t slowest = 0;
    for (size_t i = 0; i < host->rail_count; i++)
        slowest = !i || host->rails[i].nic->speed_mbps < slowest ? host->rails[i].nic->speed_mbps
                                                                 : slowest;
    return trait_of(as_bit_rate((double)slowest * 1e6));
}

static struct trait read_gpu_direct(const struct host *host, const char *name)
{
    (void)name;
    size_t lacking = 0;
    for (size_t i = 0; i < host->rail_count; i++)
        lacking += !host->rails[i].nic->gpu_direct;
    return trait_of(lacking == host->rail_count ? words("all") : as_number(lacking));
}

/* A version that lacks the setting has been reported already. */
static struct trait read_setting(const struct host *host, const char *name)
{
    for (size_t i = 0; i < host->report->n_settings; i++) {
        const Ferry__Setting *setting = host->report->settings[i];
        if (strcmp(setting->name, name) == 0)
            return (struct trait){setting->digest, words("%s", setting->value)};
    }
    return (struct trait){0};
}

static void compare(struct cluster *cluster, const char *name, trait_reader *read)
{
    struct trait usual = {0};
    size_t lead = 0, agreeing = 0;
    const struct host *end = cluster->hosts + cluster->count;
    /* Boyer and Moore's vote. With no majority, any may stand for the rest. */
    for (const struct host *host = cluster->hosts; host < end; host++) {
        struct trait trait = host->report ? read(host, name) : (struct trait){0};
        if (!*trait.text.text)
            continue;
        usual = lead ? usual : trait;
        lead += trait.digest == usual.digest ? 1 : SIZE_MAX;
    }
    for (const struct host *host = cluster->hosts; host < end; host++)
        agreeing += host->report && read(host, name).digest == usual.digest;
    for (const struct host *host = cluster->hosts; host < end; host++) {
        struct trait trait = host->report ? read(host, name) : (struct trait){0};
        if (*trait.text.text && trait.digest != usual.digest)
            blame_host(cluster, host, "differs",
                       words("%s is %s, but %s on %s", name, trait.text.text, usual.text.text,
                             as_count(agreeing, "other node").text)
                           .text);
    }
}

static void compare_settings(struct cluster *cluster, const Ferry__Report *example)
{
    for (size_t i = 0; i < example->n_settings; i++) {
        bool is_own = false;
        for (size_t own = 0; own < sizeof own_settings / sizeof *own_settings; own++)
            is_own |= strcmp(own_settings[own], example->settings[i]->name) == 0;
        if (!is_own)
            compare(cluster, example->settings[i]->name, read_setting);
    }
}

/* How many of some other hosts have that NIC's subnet at another place than it, and at its own. */
static bool is_misplaced(const struct cluster *cluster, size_t index, const struct rail *rail,
                         const struct rail **example)
{
    enum {
        ASKED = 16
    };
    size_t elsewhere = 0, same = 0, place = (size_t)(rail - rail->host->rails);
    for (size_t step = 1; step < cluster->able_count && step <= ASKED; step++) {
        const struct host *other = cluster->able[(index + step) % cluster->able_count];
        const struct rail *partner = partner_of(rail, other);
        if (other->rail_count != rail->host->rail_count ||
            !subnet_contains(&partner->subnet, &rail->subnet.address))
            continue;
        bool is_same = partner == &other->rails[place];
        same += is_same;
        elsewhere += !is_same;
        *example = is_same ? *example : partner;
    }
    /* Of two hosts that disagree, only one need be named. */
    return elsewhere > same && (cluster->able_count > 2 || index);
}

static void find_swapped(struct cluster *cluster, size_t index)
{
    const struct host *host = cluster->able[index];
    struct words list = {""};
    for (const struct rail *rail = host->rails, *example = NULL;
         rail < host->rails + host->rail_count; rail++)
        if (is_misplaced(cluster, index, rail, &example) && example)
            words_add(&list, "; ",
                      words("%s (%s) is on the subnet of the others' %s", rail->nic->name,
                            rail->nic->address, example->nic->name)
                          .text);
    if (*list.text)
        blame_host(cluster, host, "swapped", words("its rails are swapped: %s", list.text).text);
}

static void judge_hosts(struct cluster *cluster)
{
    const Ferry__Report *example = NULL;
    for (struct host *host = cluster->hosts; host < cluster->hosts + cluster->count; host++) {
        example = example ?: host->report;
        for (size_t i = 0; host->report && i < host->report->status->n_problems; i++)
            blame_host(cluster, host, "unhealthy", host->report->status->problems[i]);
        if (host->rail_count)
            cluster->able[cluster->able_count++] = host;
    }
    if (!example)
        return;
    compare(cluster, "ferryd's version", read_version);
    compare(cluster, "the number of NICs", read_nics);
    compare(cluster, "the slowest port", read_speeds);
    compare(cluster, "the number of NICs without GPUDirect", read_gpu_direct);
    compare_settings(cluster, example);
    for (size_t i = 0; i < cluster->able_count; i++)
        find_swapped(cluster, i);
}

/* Two names for one daemon would have it test itself. */
static bool is_repeat(const struct cluster *cluster, const struct host *host)
{
    for (const struct host *earlier = cluster->hosts; earlier < host; earlier++)
        if (strcmp(earlier->address, host->address) == 0)
            return true;
    return false;
}

bool survey_hosts(struct cluster *cluster)
{
    struct question *questions = must(calloc(cluster->count, sizeof *questions));
    Ferry__Order order = FERRY__ORDER__INIT;
    order.describe = true;
    for (size_t i = 0; i < cluster->count; i++) {
        struct host *host = &cluster->hosts[i];
        struct words why;
        questions[i] = (struct question){cluster, host};
        if (host_look_up(host->name, host->address, &why) != LOOKUP_FOUND)
            blame_host(cluster, host, "unreachable", why.text);
        else if (is_repeat(cluster, host))
            blame_host(cluster, host, "differs",
                       words("an earlier host has the same address, %s", host->address).text);
        else
            errands_send(&cluster->errands, host->address, order, take_report, &questions[i]);
    }
    bool answered = errands_finish(&cluster->errands);
    free(questions);
    if (answered)
        judge_hosts(cluster);
    return answered;
}
