/* How threads talk. Any thread may post; only the owner takes, and sleeps.
 *
 * Messages run in the order of posting, also across senders: if one post caused another, it runs
 * first. Objects that several threads refer to rely on that to be freed safely. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* Embedded in what it carries. From the post on it is the receiver's, and `run` disposes of it. */
struct message {
    struct message *next;
    void (*run)(struct message *message);
};

struct mailbox {
    _Atomic(struct message *) newest;
    atomic_bool sleeping;
    /* An eventfd, written when a post finds the owner asleep. */
    int wake_fd;
};

/* It still touches the mailbox after the message may have run, so a mailbox must outlive every
 * thread that posts to it. */
void mailbox_post(struct mailbox *mailbox, struct message *message,
                  void (*run)(struct message *message));
/* Runs what has been posted. False if there was nothing. */
bool mailbox_run(struct mailbox *mailbox);
/* True if the owner may now wait on wake_fd; it calls mailbox_woke afterwards. */
bool mailbox_may_sleep(struct mailbox *mailbox);
void mailbox_woke(struct mailbox *mailbox);
