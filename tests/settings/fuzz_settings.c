/* libFuzzer's entry point for the settings file. */
#include <stdlib.h>
#include <string.h>

#include "daemon/settings/file.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static bool is_within_bounds(const struct settings *settings)
{
    return settings->engine.workers <= WORKERS_MAX && settings->engine.chunk % 128 == 0 &&
           settings->nics.include.count <= NAME_LIST_MAX &&
           settings->peers.allow.count <= SETTINGS_LIST_MAX &&
           settings->shares.users.count <= SETTINGS_LIST_MAX &&
           settings->peers.ports.first <= settings->peers.ports.last;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct settings settings;
    struct error why = {0};
    settings_set_defaults(&settings);
    bool read = settings_read_bytes(&settings, "input", (const char *)bytes, size, &why);
    if (read ? !is_within_bounds(&settings) : strncmp(why.text, "input:", 6) != 0)
        abort();
    return 0;
}
