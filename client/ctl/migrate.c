/* migrate: a site's variables, as a ferryd.conf. */
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "client/ctl/assignments.h"
#include "client/ctl/environment.h"
#include "client/ctl/equivalents.h"
#include "client/ctl/node.h"
#include "common/hca_list.h"
#include "common/json.h"
#include "common/topology/address.h"

#define NIC_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-."

enum {
    /* What a list in ferryd.conf may have. */
    NAME_LIST_MAX = 64
};

enum fate {
    SETTING,
    UNNEEDED,
    UNMATCHED,
    KEPT,
    INVALID,
    FATES,
};

static const struct {
    const char *key, *heading;
} fates[FATES] = {
    [SETTING] = {"settings", "[nics]"},
    [UNNEEDED] = {"not_needed", "# Not needed:"},
    [UNMATCHED] = {"no_equivalent", "# No equivalent:"},
    [KEPT] = {"kept", "# These mean what they did, so keep them in the jobs' environment:"},
    [INVALID] = {"not_understood", "# Not understood:"},
};

/* `text` is the setting's value, or else what there is to say. */
struct outcome {
    enum fate fate;
    const char *setting;
    struct words text;
};

struct site {
    struct assignments variables;
    struct node node;
    /* The name of the variable that keeps NCCL on TCP, or NULL. */
    const char *tcp_by;
};

static struct outcome remark(enum fate fate, const char *text)
{
    return (struct outcome){fate, NULL, words("%s", text)};
}

static struct outcome convert_number(const struct equivalent *equivalent, const char *value)
{
    char *end;
    long number = strtol(value, &end, 0);
    if (!*end && (number == -1 || number == -2))
        return remark(UNNEEDED, "that is the default");
    if (*end || number < equivalent->least || number > equivalent->most)
        return remark(
            INVALID,
            words("expected a number from %u to %u", equivalent->least, equivalent->most).text);
    return (struct outcome){SETTING, equivalent->setting,
                            equivalent->kind == AS_SWITCH ? words(number ? "yes" : "no")
                                                          : as_number((uint64_t)number)};
}

static void add_name(struct outcome *outcome, unsigned *count, const char *name)
{
    if (++*count > NAME_LIST_MAX ||
        strlen(outcome->text.text) + strlen(name) + 3 > sizeof outcome->text.text)
        *outcome = remark(INVALID, "the list is too long");
    else if (outcome->fate == SETTING)
        words_add(&outcome->text, ", ", name);
}

/* Adds what the node has of one entry. False if that is nothing. */
static bool expand(struct outcome *outcome, unsigned *count, const struct site *site,
                   const struct hca_entry *entry, bool of_rdma)
{
    const struct nic_selection *selection = &site->node.selection;
    unsigned before = *count;
    for (size_t i = 0; i < selection->count; i++) {
        const struct nic_info *nic = &selection->nics[i].info;
        if ((nic->kind != NIC_TCP) == of_rdma &&
            strncmp(nic->name, entry->name, entry->length) == 0 &&
            (entry->port < 0 || (unsigned)entry->port == nic->port))
            add_name(outcome, count, nic->name);
    }
    return *count > before;
}

/* NCCL's names are prefixes, and Ferry's are exact. Only a node can say what a prefix stands for.
 */
static struct outcome convert_nics(const struct site *site, const char *value, bool of_rdma)
{
    struct hca_list list = hca_list_open(value);
    struct outcome outcome = {.fate = SETTING,
                              .setting = list.excludes ? "nics.exclude" : "nics.include"};
    unsigned count = 0;
    for (struct hca_entry entry; outcome.fate == SETTING && hca_list_next(&list, &entry);) {
        const struct words name = words("%.*s", (int)entry.length, entry.name);
        bool is_whole = list.is_exact || fnmatch("!(mlx?|*[!0-9])", name.text, FNM_EXTMATCH) == 0;
        if (strspn(name.text, NIC_CHARACTERS) != entry.length || entry.length >= NIC_NAME_SIZE - 8)
            return remark(INVALID, "expected names of NICs, with commas between them");
        if (!list.is_exact && expand(&outcome, &count, site, &entry, of_rdma))
            continue;
        if (is_whole)
            add_name(&outcome, &count,
                     entry.port < 0 ? name.text : words("%s:%d", name.text, entry.port).text);
        else if (!list.excludes || of_rdma)
            return remark(
                UNMATCHED,
                words("%s is a prefix, and no NIC here has it; run this on a node, or with --sysfs",
                      name.text)
                    .text);
    }
    return count ? outcome : remark(UNNEEDED, "it names no NIC that is here");
}

static struct outcome convert(const struct site *site, const char *name, const char *value)
{
    const struct equivalent *equivalent = equivalent_of(name);
    struct subnet subnet;
    if (!equivalent)
        return remark(KEPT, "");
    if (equivalent->advice)
        return remark(equivalent->kind == NOT_NEEDED ? UNNEEDED : UNMATCHED, equivalent->advice);
    if (strpbrk(value, "$`"))
        return remark(INVALID, "only a shell can work that out; source the file, and run `ferryctl "
                               "migrate` with none");
    switch (equivalent->kind) {
    case AS_BACKEND:
        return site->tcp_by && strcmp(site->tcp_by, name) == 0
                   ? (struct outcome){SETTING, equivalent->setting, {"tcp"}}
                   : remark(UNNEEDED,
                            "ferryd chooses the fabric, and `ferryctl env` points NCCL at it");
    case AS_INTERFACES:
        return site->tcp_by ? convert_nics(site, value, false)
                            : remark(KEPT, "it steers NCCL's own start-up");
    case AS_NICS:
        return site->tcp_by ? remark(UNNEEDED, "the fabric is TCP")
                            : convert_nics(site, value, true);
    case AS_SUBNET:
        return subnet_parse(value, &subnet)
                   ? (struct outcome){SETTING, equivalent->setting, words("%s", value)}
                   : remark(INVALID, "expected a subnet such as 10.1.0.0/16");
    default:
        return convert_number(equivalent, value);
    }
}

static void put_json(json_object *all, const struct assignment *variable,
                     const struct outcome *outcome)
{
    json_object *item = json_append_object(json_put_array(all, fates[outcome->fate].key));
    json_put_text(item, "variable", variable->name);
    json_put_text(item, "value", variable->value);
    if (outcome->setting)
        json_put_text(item, "setting", outcome->setting);
    json_put_text(item, outcome->setting ? "setting_value" : "reason", outcome->text.text);
}

static void print(const struct assignment *variable, const struct outcome *outcome)
{
    if (!outcome->setting) {
        say("#   %.60s=%.100s%s%s", variable->name, variable->value,
            *outcome->text.text ? ": " : "", outcome->text.text);
        return;
    }
    bool steers_start_up = strcmp(variable->name, "NCCL_SOCKET_IFNAME") == 0;
    say("# From %s=%.200s%s", variable->name, variable->value,
        steers_start_up ? ", which jobs still need for NCCL's own start-up" : "");
    say("%s = %s", strchr(outcome->setting, '.') + 1, outcome->text.text);
}

/* Returns how many there are. */
static unsigned show_fate(const struct site *site, enum fate fate, json_object *all)
{
    unsigned count = 0;
    if (all)
        json_put_array(all, fates[fate].key);
    for (size_t i = 0; i < site->variables.count; i++) {
        const struct assignment *variable = &site->variables.items[i];
        const struct outcome outcome = convert(site, variable->name, variable->value);
        if (outcome.fate != fate || !*variable->value)
            continue;
        if (!count++ && !all)
            printf("\n%s\n", fates[fate].heading);
        if (all)
            put_json(all, variable, &outcome);
        else
            print(variable, &outcome);
        if (fate == INVALID)
            complain("%s=%.100s: %s", variable->name, variable->value, outcome.text.text);
    }
    return count;
}

static const char *what_chooses_tcp(const struct assignments *variables)
{
    const char *disable = assignments_find(variables, "NCCL_IB_DISABLE"),
               *network = assignments_find(variables, "NCCL_NET");
    const char *provider = assignments_find(variables, "FI_PROVIDER");
    if (network)
        return strcasecmp(network, "Socket") == 0 ? "NCCL_NET" : NULL;
    /* On EFA it only keeps NCCL's own transport out of the plugin's way. */
    return disable && strtol(disable, NULL, 0) && !(provider && strstr(provider, "efa"))
               ? "NCCL_IB_DISABLE"
               : NULL;
}

int command_migrate(const struct invocation *call)
{
    static struct site site;
    const char *path = call->arguments[0];
    if (!path) {
        load_nccl_files();
        assignments_from_environment(&site.variables);
    }
    if ((path && !assignments_from_file(&site.variables, path)) ||
        !node_read(&site.node, call, false))
        return EXIT_FAILURE;
    site.tcp_by = what_chooses_tcp(&site.variables);
    nic_selection_free(&site.node.selection);
    if (!nic_select(&site.node.selection, &site.node.topology,
                    &(struct nic_rules){.wish = site.tcp_by ? WISH_TCP : WISH_RDMA}))
        must(NULL);

    json_object *all = call->json ? must(json_object_new_object()) : NULL;
    unsigned counts[FATES];
    if (!all)
        say("# ferryd.conf, from %.150s.", path ?: "the environment and NCCL's files");
    for (enum fate fate = 0; fate < FATES; fate++)
        counts[fate] = show_fate(&site, fate, all);
    if (all)
        json_print(all);
    else if (!counts[SETTING])
        puts("\n# No setting is needed.");
    int result = counts[INVALID] || site.variables.is_incomplete ? EXIT_FAILURE : EXIT_SUCCESS;
    node_free(&site.node);
    assignments_free(&site.variables);
    return result;
}
