/* Reads a machine's description. */
#pragma once

#include "tests/nic/fabric/model.h"

/* Fills in the fabric's NICs and PCI functions, given its number of nodes. `beside` is NULL, or the
 * path below /sys of a real PCI function whose neighbours all the NICs become. */
bool machine_read(const char *description, const char *beside, struct error *why);
