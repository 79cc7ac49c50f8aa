/* Shares a NIC between jobs by weight, however many connections each has.
 *
 * While jobs compete, the bytes between this scheduler and the receivers are limited, so that the
 * queue forms here, where it can be ordered, and not in sockets or the NIC. All the senders of a
 * NIC have the same home worker, which owns the scheduler. */
#pragma once

#include "daemon/engine/msg/sender.h"

void tx_sched_start(struct sender *sender);
void tx_sched_stop(struct sender *sender);

/* These queue a whole message for the buffer of a CTS, or the part that a grant has room for, and
 * then call tx_sched_send. */
void tx_sched_queue_message(struct sender *sender, struct outgoing *send,
                            const struct target *target, uint32_t chunk);
void tx_sched_queue_grant(struct sender *sender, struct outgoing *send, const struct target *grant);
/* Sends at once what need not queue, and leaves the rest to tx_scheds_admit. */
void tx_sched_send(struct sender *sender);
/* The receiver has counted so many chunks in this epoch. False if that is impossible. */
bool tx_sched_take_ack(struct sender *sender, uint64_t arrived);

void tx_scheds_admit(struct worker *worker);
