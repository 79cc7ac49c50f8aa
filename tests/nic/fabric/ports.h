/* A port's addresses, and the events of a change. The command thread, with the engines paused. */
#pragma once

#include "tests/nic/fabric/model.h"

/* Fills the GID table from the subnet and the FLID. */
void port_reset_gids(struct port *port);
bool port_set_gid(struct port *port, unsigned slot, const char *text);
/* The IPv4 address that a RoCE port starts with, as in "10.100.0.1". */
void port_address(const struct port *port, char text[16]);
void port_announce(const struct port *port, const struct port *before);
