/* Feeds the history, and answers from it. The control thread's. The file is touched only in the
 * pool, by one batch at a time, so a slow disk holds up nothing but the history. */
#pragma once

#include "daemon/node/local_client.h"

struct recorder;

/* Waits for a moment to learn which jobs may come back. Returns NULL if history.size is off. */
struct recorder *recorder_start(struct node *node, const char *directory);
/* All of these take NULL. */
void recorder_recall(struct recorder *recorder, struct local_client *client,
                     const Ferry__Recall *request);
/* For each turn. True once the node has stopped, and the last batch is done. */
bool recorder_run(struct recorder *recorder, bool node_has_stopped);
void recorder_free(struct recorder *recorder);
