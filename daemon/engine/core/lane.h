/* A lane's life on its worker: its link, what arrives on it, and the watch that it keeps.
 *
 * A fabric may stay silent, or report success, while it loses things. So each lane counts what it
 * sends, and pings until the peer has counted as much. An idle lane sends nothing. */
#pragma once

#include "daemon/engine/core/cmd.h"

/* Handlers of commands whose subject is the lane. */
void lane_open(struct worker_cmd *cmd);
void lane_connect(struct worker_cmd *cmd);
void lane_close(struct worker_cmd *cmd);

/* `error` is NULL for success. */
void lane_settled(struct lane *lane, const char *error);

void lanes_take_packet(struct worker *worker, const uint8_t *bytes, uint32_t length);
void lanes_take_write(struct worker *worker, uint32_t immediate, uint32_t length);
void lanes_tick(struct worker *worker);
/* Call it when every completion from before the last closing has been polled. */
void lanes_recycle_ids(struct worker *worker);
