/* doctor: whether NCCL, in this environment, would load Ferry and insist on it. */
#include <string.h>

#include "client/ctl/doctor.h"
#include "client/ctl/plugin.h"

#define USE_FERRYCTL "start the job with `ferryctl run --`, or after `eval \"$(ferryctl env)\"`"

static bool is_ferry(const char *network)
{
    return strcasecmp(network, PLUGIN_NAME) == 0;
}

/* NCCL tries a name as a file, and then as libnccl-net-NAME.so. */
static struct plugin_probe probe_name(const char *name)
{
    const struct plugin_probe literal = plugin_probe(name);
    if (literal.loads || strchr(name, '/') || strstr(name, ".so"))
        return literal;
    return plugin_probe(words("libnccl-net-%s.so", name).text);
}

/* Of a list, the first that loads is taken. If none does, the first's failure is the answer. */
static struct plugin_probe probe_list(const char *list)
{
    struct words names = words("%s", list);
    struct plugin_probe first = {.error = {"it names no plugin"}};
    char *rest = names.text;
    for (const char *name; (name = strsep(&rest, ","));) {
        if (!*name)
            continue;
        const struct plugin_probe probe = probe_name(name);
        if (probe.loads)
            return probe;
        if (name == names.text)
            first = probe;
    }
    return first;
}

static struct words search_remedy(const char *setting)
{
    char directory[PATH_MAX];
    struct words remedy = {""};
    if (!setting || strcmp(setting, PLUGIN_NAME) != 0)
        remedy = words("set NCCL_NET_PLUGIN=" PLUGIN_NAME);
    if (plugin_probe(PLUGIN_FILE).loads)
        return remedy;
    if (plugin_find_own(directory))
        words_add(&remedy, " and ",
                  words("add %s to LD_LIBRARY_PATH; or " USE_FERRYCTL, directory).text);
    else
        words_add(&remedy, " and ",
                  "install " PLUGIN_FILE ", or mount it into the container, on the loader's path");
    return remedy;
}

/* False if NCCL would not get Ferry. */
static bool check_library(struct doctor *doctor)
{
    const char *setting = getenv("NCCL_NET_PLUGIN");
    setting = setting && *setting ? setting : NULL;
    const struct plugin_probe probe =
        setting ? probe_list(setting) : plugin_probe("libnccl-net.so");
    if (probe.loads && is_ferry(probe.network)) {
        pass(doctor, "NCCL will load %s", probe.path);
        return true;
    }
    const struct words remedy = search_remedy(setting);
    if (!setting)
        find(doctor, getenv("NCCL_NET") ? LEVEL_ERROR : LEVEL_WARNING, remedy.text,
             "NCCL_NET_PLUGIN is not set, so a job started from here does not use Ferry");
    else if (probe.loads)
        find(doctor, LEVEL_ERROR, remedy.text[0] ? remedy.text : "put Ferry's plugin in its place",
             "NCCL_NET_PLUGIN=%s loads %s, which is not Ferry", setting, probe.path);
    else
        find(doctor, LEVEL_ERROR, remedy.text, "NCCL_NET_PLUGIN=%s cannot be loaded: %s", setting,
             probe.error.text);
    return false;
}

void check_plugin(struct doctor *doctor)
{
    const char *network = getenv("NCCL_NET"), *references = getenv("NCCL_NET_PLUGIN_REF_COUNT");
    bool loads = check_library(doctor);
    if (!network)
        find(doctor, LEVEL_WARNING, "set NCCL_NET=" PLUGIN_NAME,
             "NCCL_NET is not set, so NCCL falls back to its own transports in silence if the "
             "plugin is missing");
    else if (!is_ferry(network))
        find(doctor, LEVEL_ERROR, "set NCCL_NET=" PLUGIN_NAME,
             "NCCL_NET=%s makes NCCL pass over Ferry", network);
    if (loads && (!references || strtol(references, NULL, 0) < 1))
        find(doctor, LEVEL_NOTE, "set NCCL_NET_PLUGIN_REF_COUNT=1",
             "NCCL 2.28 and 2.29 forget the plugin once a job has destroyed all its communicators");
}
