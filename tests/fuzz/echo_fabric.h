/* A fabric within one thread that loses nothing and keeps order. It aborts if the engine names
 * local memory outside a registration, and drops writes that the target has not allowed. */
#pragma once

#include "daemon/fabric/fabric.h"

/* A fuzzer may change its traits before world_start. */
extern struct fabric echo_fabric;

/* As if from the network. A packet is copied. */
void echo_inject(struct fabric_queue *queue, const struct fabric_event *event);
/* While it is set, what the engine sends is lost. */
void echo_set_mute(bool mute);
/* Aborts unless everything has been closed, and starts numbering again. */
void echo_reset(void);
