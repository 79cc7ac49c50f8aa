/* The settings file. One thread at a time.
 *
 * Both functions change only the keys that the file names. On failure `settings` is garbage. */
#pragma once

#include "daemon/settings/settings.h"

bool settings_read_file(struct settings *settings, const char *path, bool may_be_missing,
                        struct error *why);
/* `path` is only for messages. */
bool settings_read_bytes(struct settings *settings, const char *path, const char *bytes,
                         size_t size, struct error *why);
