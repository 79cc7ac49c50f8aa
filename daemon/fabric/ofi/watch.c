/* Writes that the fabric efa would never finish. An emulated write waits for its target to fetch
 * the bytes, and any first write waits for a handshake. Neither learns that the target has closed,
 * but a packet does. */
#include "common/clock.h"
#include "daemon/fabric/ofi/objects.h"

#define WATCH_INTERVAL (50 * MILLISECOND)

enum {
    /* A few more than a peer's writes, so that one which is silent is not prodded for ever. */
    PENDING_MAX = OFI_WRITES_PENDING + 8,
    /* An ep has so many places for writes that wait for a handshake. A dropped one keeps its own.
     */
    FIRST_WRITES_MAX = 16,
};

/* Removing its address drops the peer's operations, with no completion. */
static void forget(struct ofi_endpoint *endpoint, struct ofi_peer *peer)
{
    struct link_failure failure;
    ofi_peer_describe(peer, OFI_WRITE, FI_ENOTCONN, &failure);
    peer->references++;
    ofi_peer_fail(peer, &failure);
    fi_av_remove(endpoint->outbound.av, &peer->address, 1, 0);
    peer->address = FI_ADDR_NOTAVAIL;
    ofi_drain_completions(endpoint->queue);
    LIST_EACH (struct ofi_operation, operation, &endpoint->outbound.posted, member) {
        if (operation->peer != peer)
            continue;
        endpoint->lost_first_writes += operation->kind == OFI_WRITE && !peer->written;
        ofi_operation_finish(operation, true);
    }
    ofi_peer_leave_endpoint(peer);
    ofi_peer_put(peer);
}

/* Returns a peer that is gone and has operations left, or NULL. */
static struct ofi_peer *prod_the_slow(struct ofi_endpoint *endpoint, uint64_t now)
{
    LIST_EACH (struct ofi_operation, operation, &endpoint->outbound.posted, member) {
        struct ofi_peer *peer = operation->peer;
        if (operation->kind != OFI_WRITE)
            continue;
        if (ofi_can_forget(peer))
            return peer;
        if (peer->gone && operation->is_old)
            list_ensure(&endpoint->queue->doomed, &endpoint->in_doomed);
        if (operation->is_old && peer->prodded_at != now && peer->pending < PENDING_MAX) {
            peer->prodded_at = now;
            ofi_prod(peer);
        }
        operation->is_old = true;
    }
    return NULL;
}

void ofi_watch(struct ofi_queue *queue)
{
    uint64_t now = clock_now();
    if (now - queue->watched_at < WATCH_INTERVAL)
        return;
    queue->watched_at = now;
    LIST_EACH (struct ofi_endpoint, endpoint, &queue->endpoints, in_queue) {
        for (struct ofi_peer *gone; (gone = prod_the_slow(endpoint, now));)
            forget(endpoint, gone);
        /* An operation that has failed keeps its place too, for as long as its peer is known. */
        if (endpoint->lost_first_writes >= FIRST_WRITES_MAX / 2 ||
            endpoint->failed_posts >= queue->fabric->info->tx_attr->size / 2)
            list_ensure(&queue->doomed, &endpoint->in_doomed);
    }
}
