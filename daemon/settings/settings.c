#include "daemon/settings/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "daemon/base/alloc.h"
#include "daemon/settings/file.h"
#include "daemon/settings/value.h"

const char *settings_path(const struct settings_source *source)
{
    return source->path ?: SETTINGS_FILE;
}

void settings_set_defaults(struct settings *settings)
{
    struct error unused;
    memset(settings, 0, sizeof *settings);
    for (const struct key *key = settings_keys; key < settings_keys + KEY_COUNT; key++)
        value_assign(settings, key, key->preset, FROM_DEFAULT, &unused);
}

static bool apply_override(struct settings *settings, const char *override, int origin,
                           struct error *why)
{
    char *copy = alloc_copy(override, strlen(override) + 1), *value = copy;
    const char *name = text_trim(strsep(&value, "="));
    const struct key *key = NULL;
    if (value)
        key = key_find("", name, why);
    else
        error_set(why, ERROR_SETTINGS, "expected SECTION.KEY=VALUE");
    bool applied = key && value_assign(settings, key, value, origin, why);
    free(copy);
    return applied || failed(why, ERROR_SETTINGS, "-o %.80s: %s", override, why->text);
}

static void confine_to_loopback(struct settings *settings)
{
    struct error unused;
    char metrics[48];
    snprintf(metrics, sizeof metrics, "metrics.listen=127.0.0.1:%u", settings->metrics.listen.port);
    apply_override(settings, "nics.backend=tcp", FROM_LOOPBACK, &unused);
    apply_override(settings, "nics.include=lo", FROM_LOOPBACK, &unused);
    apply_override(settings, "peers.listen=127.0.0.1:0", FROM_LOOPBACK, &unused);
    apply_override(settings, "peers.advertise=auto", FROM_LOOPBACK, &unused);
    if (settings->metrics.listen.port)
        apply_override(settings, metrics, FROM_LOOPBACK, &unused);
}

static bool read_sources(struct settings *settings, const struct settings_source *source,
                         struct error *why)
{
    settings_set_defaults(settings);
    if (!settings_read_file(settings, settings_path(source), !source->path, why))
        return false;
    if (source->loopback)
        confine_to_loopback(settings);
    for (unsigned i = 0; i < source->override_count; i++)
        if (!apply_override(settings, source->overrides[i], FROM_OPTION, why))
            return false;
    return cluster_keys_read(&settings->peers.keys, settings->peers.key_file, why);
}

bool settings_load(struct settings *settings, const struct settings_source *source,
                   struct error *why)
{
    struct settings loaded;
    if (!read_sources(&loaded, source, why)) {
        text_make_plain(why->text);
        return false;
    }
    *settings = loaded;
    return true;
}

bool settings_apply_reload(struct settings *running, const struct settings *loaded,
                           struct error *need_restart)
{
    char *list = need_restart->text;
    *list = '\0';
    running->peers.keys = loaded->peers.keys;
    for (const struct key *key = settings_keys; key < settings_keys + KEY_COUNT; key++) {
        if (key->reloadable || value_equal(running, loaded, key))
            value_copy(running, loaded, key);
        else
            error_set(need_restart, ERROR_SETTINGS, "%s%s%s.%s", list, *list ? ", " : "",
                      key->section, key->name);
    }
    return !*list;
}
