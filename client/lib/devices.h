/* A client's devices. Called with the session's lock. */
#pragma once

#include "client/lib/objects.h"

/* Makes one for each NIC of the first daemon. */
bool devices_begin(struct client *client, struct error *error);
void devices_free(struct client *client);
bool devices_join(struct client *client, const int *members, int count, unsigned *index,
                  struct error *error);
/* Has the daemon hold the device, unless it does. NULL if that cannot be asked for. */
struct client_device *device_use(struct client *client, unsigned index, struct error *error);
void device_close_files(struct client_device *device);
