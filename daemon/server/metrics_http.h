/* Serves /metrics and /livez over HTTP. The loop's thread owns it; it has no thread of its own, and
 * no timer while nobody is connected. */
#pragma once

#include <uv.h>

#include "common/error.h"
#include "common/topology/address.h"

enum {
    /* More wait their turn in the kernel. */
    METRICS_HTTP_CONNECTIONS_MAX = 16,
    /* A connection gets one answer, and this long in all. */
    METRICS_HTTP_LIFETIME_MS = 5000,
};

struct metrics_http;

/* `render` gives malloc'd text or NULL for a failure. Requests in a flood may share one.
 * `is_alive` answers /livez. */
struct metrics_http *metrics_http_start(uv_loop_t *loop, const struct socket_address *address,
                                        char *(*render)(void *context),
                                        bool (*is_alive)(void *context), void *context,
                                        struct error *why);
/* Frees the port at once, and the memory as the loop runs on. NULL is allowed. */
void metrics_http_stop(struct metrics_http *server);
