#include "daemon/engine/msg/header.h"

#include "daemon/engine/msg/sender.h"
#include "daemon/memory/guard.h"

/* False if the message's pages are gone. */
static bool fill_record(struct flow *flow, const struct outgoing *send, void *body)
{
    if (send->record == RECORD_HEADER) {
        *(struct record_header *)body = (struct record_header){send->size, send->chunks};
        return true;
    }
    COUNT_UP(flow->worker->counters.bytes_sent[flow->epoch->rails[0].nic], send->size);
    COUNT_UP(flow->worker->bytes_posted, send->size);
    return !send->size || guarded_read(body, send->ref->region->host + send->offset, send->size);
}

void headers_compose(struct flow *flow, struct packet *packet)
{
    struct sender *sender = sender_of(flow);
    /* A packet for a receiver that has yet to connect would stall the lane until it is resent. */
    if (sender->owes_dozing && flow->epoch->lanes->heard &&
        packet_add(packet, flow->epoch->lanes, RECORD_DOZING, 0, 0, 0))
        sender->owes_dozing = false;
    LIST_EACH (struct outgoing, send, &sender->unsent_headers, in_queue) {
        uint32_t length_before = packet->length;
        size_t size = send->record == RECORD_HEADER ? sizeof(struct record_header) : send->size;
        unsigned flags = send->released && send->record != RECORD_HEADER ? RECORD_RELEASED : 0;
        void *body = packet_add(packet, flow->epoch->lanes, send->record, send->receive,
                                send->index | flags, size);
        if (!body)
            return;
        if (!fill_record(flow, send, body)) {
            packet->length = length_before;
            flow_fail(flow, ERROR_BAD_BUFFER, "the memory behind a send is gone");
            return;
        }
        list_remove(&send->in_queue);
    }
}
