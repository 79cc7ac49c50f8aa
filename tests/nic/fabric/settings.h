/* The settings and actions of README.md. The command thread, with the engines paused. */
#pragma once

#include "tests/nic/fabric/model.h"

/* Gives a NIC that knows its name, its place and its number of ports the defaults. */
void settings_start(struct nic *nic);
/* Applies NAME=VALUE or an action to a NIC, or to those of its ports that `target` names. */
bool settings_apply(struct nic *nic, const char *target, const char *setting, struct error *why);
/* Applies settings, with spaces between, to all that `target` names. */
bool settings_apply_all(const char *target, const char *settings, struct error *why);
