/* A worker's side of the doorbells (proto/ring.h). */
#pragma once

#include "daemon/engine/core/worker.h"

/* Starts watching the rings whose bits have been set. */
void doorbells_poll(struct worker *worker);
/* Asks plugins to use their eventfds. False if a doorbell has been rung meanwhile. */
bool doorbells_may_sleep(struct worker *worker);
void doorbells_woke(struct worker *worker);
