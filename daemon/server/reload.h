/* Putting settings in force. The control thread's. */
#pragma once

#include "daemon/node/node.h"

void settings_fit_to_kernel(struct settings *settings);
/* Reads the settings again, takes those that can change, and leaves the outcome in the node. */
void reload_settings(struct node *node, const struct settings_source *source);
