/* Listeners, each of which accepts any number of connections. Called with the session's lock. */
#pragma once

#include "client/lib/objects.h"

struct client_listener *listening_begin(struct client *client, unsigned device,
                                        const struct owner *owner, struct error *error);
/* The daemon must know the token before any peer can present it, so the handle waits for this. */
bool listening_has_verdict(const struct client_listener *listener);
bool listening_handle(const struct client_listener *listener, struct handle *handle,
                      struct error *error);
/* Leaves the receiver NULL until one is connected. */
bool listening_accept(struct client_listener *listener, struct end **receiver, struct error *error);
/* Closes it, and leaves it to the session. */
void listening_discard(struct client_listener *listener);
