#include "daemon/server/reload.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "common/topology/sysfs.h"
#include "daemon/base/alloc.h"
#include "daemon/base/log.h"
#include "daemon/control/control.h"
#include "daemon/node/events.h"
#include "daemon/settings/value.h"

static void hold_registrations(struct settings *settings, unsigned long most, const char *to)
{
    if (most && most < settings->limits.registrations) {
        log_debug("limits.registrations is held to %lu, %s", most, to);
        char text[24];
        struct error unused;
        snprintf(text, sizeof text, "%lu", most);
        value_assign(settings, key_find("limits", "registrations", &unused), text, FROM_KERNEL,
                     &unused);
    }
}

/* A registration holds a mapping or a dma-buf, and a daemon with none of those left cannot run. */
void settings_fit_to_kernel(struct settings *settings)
{
    struct rlimit files;
    hold_registrations(settings,
                       (unsigned long)sysfs_number("/proc/sys/vm", "max_map_count", 0) / 2,
                       "half of vm.max_map_count");
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        hold_registrations(settings, files.rlim_cur / 4 * 3,
                           "three quarters of the limit on open files");
}

void reload_settings(struct node *node, const struct settings_source *source)
{
    struct settings *loaded = NEW(struct settings);
    struct event_subject none = {0};
    struct error why;
    if (!settings_load(loaded, source, &why)) {
        node->reload_failure = why;
        events_add(node, EVENT_ERROR, &(struct event_subject){.code = why.code},
                   "keeping the old settings: %s", why.text);
        free(loaded);
        return;
    }
    if (settings_apply_reload(&node->settings, loaded, &why))
        events_add(node, EVENT_RELOAD, &none, "reloaded the settings");
    else
        events_add(node, EVENT_RELOAD, &none, "reloaded, but these need a restart: %s", why.text);
    free(node->reloaded);
    node->reloaded = loaded;
    node->reload_failure = (struct error){0};
    log_set_level(node->settings.log.level);
    settings_fit_to_kernel(&node->settings);
    control_apply_settings(node);
}
