/* The two ends of a connection. Called with the session's lock. */
#pragma once

#include "client/lib/objects.h"

/* Begins to connect, or finds the attempt that the handle names. */
struct end *end_connect(struct client *client, unsigned device, const struct owner *owner,
                        int traffic_class, struct handle *handle, struct error *error);
struct end *end_await_sender(const struct client_listener *listener, bool is_first,
                             struct error *error);
/* False if it has failed before it was connected. */
bool end_poll(struct end *end, bool *connected, struct error *error);

/* False, with the reason, if it has failed. */
bool end_check(const struct end *end, struct error *error);
/* The daemon has failed it, and so touches none of its buffers. */
bool end_is_stopped(const struct end *end);
/* Fails it in the daemon's place. */
void end_fail(struct end *end, const struct error *why);
/* Closes it unless that has begun, and leaves it to the session. */
void end_discard(struct end *end);

bool fill_randomly(struct client *client, void *bytes, size_t size, struct error *error);
