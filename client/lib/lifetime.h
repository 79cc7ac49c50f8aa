/* A client on any platform, from its start to its end. One thread. */
#pragma once

#include "client/lib/objects.h"

/* Run its session's steps until that has attached, and then call devices_begin. */
struct client *client_new(struct client_platform *platform, const struct attach_options *options);
void client_close_files(struct client *client);
/* For a client whose steps no longer run. */
void client_free(struct client *client);
