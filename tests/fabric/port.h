/* Plays the daemon's listening port for a TCP fabric. One to a program. */
#pragma once

#include "daemon/discover/discover.h"
#include "daemon/fabric/tcp/tcp.h"

/* Listens on the NIC's address. False if it cannot. */
bool port_open(const struct discovered_nic *nic);
/* Hands the fabric the streams whose hellos have come. */
void port_serve(void);
void port_close(void);
