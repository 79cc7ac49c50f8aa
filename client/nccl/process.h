/* What the plugin keeps for the whole process: its client, and NCCL's logger. Any thread. */
#pragma once

#include "client/lib/client.h"
#include "client/nccl/abi.h"

/* Attaches, unless that is done. Without a daemon it still succeeds, so that NCCL does not fall
 * back to sockets in silence, unless FERRY_FALLBACK allows just that. */
enum net_result process_init(net_logger logger);
/* Attaches likewise, for the other tables. */
void process_attach(net_logger logger);
/* The job has not turned one-sided traffic off. */
bool process_wants_one_sided(void);
/* Unless the job has chosen for itself. */
void process_keep_collectives_off_gin(void);
/* Forks between the first process and this one. */
unsigned process_generation(void);
/* One has been made, or with -1 finalized. */
void process_count_communicator(int change);
/* NCCL asks for the number of devices, or else for properties. Which of the two comes first after
 * an init shows whether it has loaded the plugin afresh, or goes by its old count. */
void process_note_question(bool counts_devices);
/* NULL, with the reason, if there is no daemon. */
struct client *process_client(struct error *why);
/* Tells the user, and returns NCCL's code for it. */
enum net_result process_report(const struct error *error);
enum net_result process_misuse(const char *what);
void process_warn(const char *text);

static inline enum net_result process_outcome(bool succeeded, const struct error *error)
{
    return succeeded ? NET_SUCCESS : process_report(error);
}
