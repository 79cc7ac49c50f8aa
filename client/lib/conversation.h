/* A session's talk with one daemon after another. Called with the session's lock. */
#pragma once

#include "client/lib/session.h"

/* Does all that can be done without waiting. Returns the milliseconds after which it must run
 * again, unless the platform has news sooner. */
unsigned conversation_step(struct session *session);
