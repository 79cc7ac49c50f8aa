/* The address at which other nodes are likeliest to reach this one. It sends nothing. */
#pragma once

#include "common/topology/address.h"

/* That of the default route's interface, else of the first interface that is up, else loopback.
 * IPv4 is preferred. */
struct ip_address own_address(bool only_v4);
