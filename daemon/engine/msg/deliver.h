/* Hands complete receives to the job, in order. The home worker's. */
#pragma once

#include "daemon/engine/msg/receiver.h"

/* An acknowledgement waits just long enough for a prompt reply to ride in. */
#define DELIVERY_ACK_DELAY (2 * MICROSECOND)
/* While the sender has other receives to fill, a notice waits for the next, to share its write. */
#define MIDSTREAM_DELAY (30 * MICROSECOND)
/* For what no one is waiting for. */
#define UNHURRIED_DELAY (50 * MICROSECOND)

/* Call it when part of a message has come. False if more has come than its header said. Delivering
 * frees the receive, so `buffer` must not be used afterwards. */
bool deliver_if_complete(struct receiver *receiver, struct incoming *buffer);
void deliver_note_waiting(struct receiver *receiver);
void receive_free(struct receiver *receiver, struct receive *receive);
