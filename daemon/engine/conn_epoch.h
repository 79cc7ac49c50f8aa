/* The control thread fills in an epoch, and then takes it through these commands, each after the
 * last is done: open, connect, start; and from any point halt, close, release. Then it may free it.
 */
#pragma once

#include "daemon/engine/core/epoch.h"
#include "daemon/engine/engine.h"

struct conn_epoch *conn_epoch_new(unsigned lane_count);
/* These do nothing where there is nothing to do, so `completion` may have none pending afterwards.
 */
void conn_epoch_open(struct engine *engine, struct conn_epoch *epoch,
                     struct completion *completion);
void conn_epoch_connect(struct engine *engine, struct conn_epoch *epoch,
                        struct completion *completion);
void conn_epoch_start(struct engine *engine, struct conn_epoch *epoch,
                      struct completion *completion);
/* Gives the ring back to the control thread. */
void conn_epoch_halt(struct engine *engine, struct conn_epoch *epoch,
                     struct completion *completion);
/* The fence: afterwards no write of this epoch lands. */
void conn_epoch_close(struct engine *engine, struct conn_epoch *epoch,
                      struct completion *completion);
void conn_epoch_release(struct engine *engine, struct conn_epoch *epoch,
                        struct completion *completion);
