/* A token that senders may present, and the receiving ends that wait for them. It exists while its
 * job keeps it open or any end carries the token. */
#pragma once

#include "daemon/job/job.h"
#include "proto/handle.h"

struct listener {
    struct node *node;
    uint8_t token[TOKEN_SIZE];
    uint64_t job_id;
    /* The job's name for it while it is open, and else 0. More ends may come only while it is. */
    uint32_t id;
    struct list in_job;
    /* Ends that have no sender yet, oldest first. A job replays its ends in that order, so a
     * successor never gives a new end to a sender whose own is still to come. */
    struct list unbound;
    unsigned holders;
};

void listener_request(struct job *job, const Ferry__Listener *request);
void listeners_close_all(struct job *job);

struct listener *listener_find(struct node *node, const uint8_t token[TOKEN_SIZE]);
/* Finds or makes it. NULL if the token is not the job's to use again. */
struct listener *listener_hold(struct job *job, const uint8_t token[TOKEN_SIZE]);
void listener_release(struct listener *listener);

/* For tables. */
uint64_t token_key(const uint8_t token[TOKEN_SIZE], uint64_t nonce);
bool tokens_match(const uint8_t a[TOKEN_SIZE], const uint8_t b[TOKEN_SIZE]);
