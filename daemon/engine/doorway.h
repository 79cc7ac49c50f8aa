/* A worker's side of the bells (proto/ring.h). */
#pragma once

#include "daemon/engine/worker.h"

/* Starts watching the rings whose bits have been set. */
void doorways_answer(struct worker *worker);
/* Asks plugins to use their eventfds. False if a bell has been rung meanwhile. */
bool doorways_may_sleep(struct worker *worker);
void doorways_woke(struct worker *worker);
