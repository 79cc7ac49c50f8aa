/* A walk gathers a View of each process of a job, from all of its nodes, and ends in a verdict.
 *
 * It floods along the channels that the job's connections use, and the Views come back the same way
 * (docs/protocol.md). The node owns each walk's visit to it. */
#pragma once

#include "daemon/job/job.h"
#include "daemon/peer/peer.h"

/* The client is answered later. */
bool walk_for_client(struct local_client *client, uint64_t job_id, struct error *why);
/* Its verdict is told to every process of the job. */
void walk_for_stall(struct job *job);
/* False if the message is not about a walk. */
bool walk_receive(struct peer *peer, const Ferry__PeerMessage *message);
/* For each turn; the only place where one is freed. Returns when it is next due. */
uint64_t walks_run(struct node *node);
