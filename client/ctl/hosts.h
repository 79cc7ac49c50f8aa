/* Other nodes, as people name them. */
#pragma once

#include <stddef.h>

#include "client/ctl/output.h"
#include "common/topology/address.h"

enum {
    HOSTS_MAX = 16384
};

/* The caller frees it with host_list_free. */
struct host_list {
    char **names;
    size_t count;
};

/* A file, or a list in Slurm's notation such as node[001-512,600],login1. Repeats are left out. On
 * failure it has said why. */
bool host_list_read(struct host_list *list, const char *argument);
void host_list_free(struct host_list *list);

enum lookup {
    LOOKUP_FOUND,
    LOOKUP_MALFORMED,
    LOOKUP_FAILED,
};

/* HOST, HOST:PORT, an IPv6 address, or one in brackets with or without :PORT. */
enum lookup host_look_up(const char *target, char address[SOCKET_TEXT_SIZE], struct words *why);
