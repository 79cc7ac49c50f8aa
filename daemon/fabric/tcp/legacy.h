/* Links to daemons that predate this back end, which run through libfabric's TCP beside the others.
 * A queue opens libfabric's objects only for its first such link. Threads are as in fabric.h. */
#pragma once

#include "daemon/fabric/tcp/objects.h"

const struct fabric_traits *legacy_load(struct fabric *base, struct error *why);
/* Does nothing while the mr's queue has had no such link. */
bool legacy_register(struct tcp_mr *mr, struct error *why);
void legacy_deregister(struct tcp_mr *mr);

bool legacy_link_open(struct tcp_link *link, const struct fabric_link_options *options,
                      struct fabric_address *local, struct error *why);
void legacy_link_close(struct tcp_link *link, bool fence);

/* Only while queue->polls_legacy. */
unsigned legacy_poll(struct tcp_queue *queue, struct fabric_event *events, unsigned capacity);
void legacy_queue_close(struct tcp_queue *queue);

static inline const struct fabric_ops *legacy_ops(const struct tcp_queue *queue)
{
    return queue->fabric->legacy->ops;
}
