/* Holds the jobs that receive on a NIC to their weights and caps, by delaying their receives: no
 * large message is sent before its receive's CTS.
 *
 * A job waits while it is ahead of a rival, which is a job of another weight that has a message on
 * its way. So a rival whose senders have nothing to send takes nothing from it. All the receivers
 * of a NIC have the same home worker, which owns this state. */
#pragma once

#include "daemon/engine/msg/receiver.h"

void rx_sched_start(struct receiver *receiver);
void rx_sched_stop(struct receiver *receiver);

/* For a gated flow: whether it may take its next receive now. */
bool rx_sched_admits(struct receiver *receiver);
/* The size is not known yet, so this charges that of the last message, and `settle` the rest. */
void rx_sched_charge(struct receiver *receiver, struct receive *receive);
void rx_sched_settle(struct receiver *receiver, const struct receive *receive);
/* A header has come, or a write has landed, or a message has become complete. */
void rx_sched_note_progress(struct receiver *receiver, int more_expected);
