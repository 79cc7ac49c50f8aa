/* Shares a NIC between jobs by weight, however many connections each has.
 *
 * While jobs compete, the bytes between this gate and the receivers are limited, so that the queue
 * forms here, where it can be ordered, and not in sockets or the NIC. All the senders of a NIC have
 * the same home worker, which owns the gate. */
#pragma once

#include "daemon/engine/sender.h"

void gate_join(struct sender *sender);
void gate_leave(struct sender *sender);
/* The sender may have a chunk ready. */
void gate_offer(struct sender *sender);
/* Bytes have gone out, and bytes have landed. */
void gate_charge(struct sender *sender, uint32_t bytes);
void gate_refund(struct sender *sender, uint64_t bytes);
void gates_admit(struct worker *worker);
