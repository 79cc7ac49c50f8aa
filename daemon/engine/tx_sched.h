/* Shares a NIC between jobs by weight, however many connections each has.
 *
 * While jobs compete, the bytes between this scheduler and the receivers are limited, so that the
 * queue forms here, where it can be ordered, and not in sockets or the NIC. All the senders of a
 * NIC have the same home worker, which owns the scheduler. */
#pragma once

#include "daemon/engine/sender.h"

void join(struct sender *sender);
void transmit_stop(struct sender *sender);
/* The sender may have a chunk ready. */
void tx_sched_send(struct sender *sender);
/* Bytes have gone out, and bytes have landed. */
void charge(struct sender *sender, uint32_t bytes);
void refund(struct sender *sender, uint64_t bytes);
void tx_scheds_admit(struct worker *worker);
