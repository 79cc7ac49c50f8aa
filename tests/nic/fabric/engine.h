/* The threads that carry out work requests. */
#pragma once

#include "tests/nic/fabric/model.h"

/* With `restless`, each NIC gets a thread that never sleeps; otherwise one serves them all. */
void engines_start(bool restless);
/* The command thread. Between the two, no engine is in a turn. */
void engines_pause(void);
void engines_resume(void);
/* A copy of the descriptor of the engine's alarm. */
int engine_share_alarm(const struct engine *engine);

/* Any thread. */
void engine_wake(struct engine *engine);
/* Has it look for queue pairs that have just failed. */
void engine_rescan(struct engine *engine);
/* Has it look at one. Its own thread, or the command thread during a pause. */
void engine_attend(struct qp *qp);
