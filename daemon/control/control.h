/* The control thread's logic, with no socket, thread or clock of its own: server/ runs it on libuv,
 * and the simulation and the fuzzers run it on platforms of theirs. */
#pragma once

#include "daemon/node/node.h"

/* The caller fills in platform, settings, discovery, address, pidfd and mailbox.wake_fd first.
 * `cores` is how many the process may use, and `copier` may be NULL. */
bool control_start(struct node *node, unsigned cores, struct copier *copier, struct error *why);
/* Lets go of every job without failing its connections, since a successor may take them up. */
void control_stop(struct node *node);
/* After control_stop and a turn: whether control_finish may be called. */
bool control_is_idle(const struct node *node);
void control_finish(struct node *node);

/* Runs whatever is woken or due, and returns when to call it again. Call it after any event too. */
uint64_t control_turn(struct node *node);
/* Takes the fabrics' port events. */
void control_refresh_nics(struct node *node);
/* After node->settings has changed. */
void control_apply_settings(struct node *node);
