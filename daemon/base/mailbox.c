#include "daemon/base/mailbox.h"

#include <stddef.h>
#include <sys/eventfd.h>

void mailbox_post(struct mailbox *mailbox, struct message *message,
                  void (*run)(struct message *message))
{
    message->run = run;
    message->next = atomic_load_explicit(&mailbox->newest, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&mailbox->newest, &message->next, message)) {
    }
    if (mailbox->sleeping && atomic_exchange(&mailbox->sleeping, false))
        eventfd_write(mailbox->wake_fd, 1);
}

bool mailbox_run(struct mailbox *mailbox)
{
    if (!atomic_load_explicit(&mailbox->newest, memory_order_relaxed))
        return false;
    struct message *oldest = NULL, *next;
    for (struct message *at = atomic_exchange(&mailbox->newest, NULL); at; at = next) {
        next = at->next;
        at->next = oldest;
        oldest = at;
    }
    for (; oldest; oldest = next) {
        next = oldest->next;
        oldest->run(oldest);
    }
    return true;
}

bool mailbox_may_sleep(struct mailbox *mailbox)
{
    mailbox->sleeping = true;
    if (!mailbox->newest)
        return true;
    mailbox->sleeping = false;
    return false;
}

void mailbox_woke(struct mailbox *mailbox)
{
    eventfd_t ignored;
    mailbox->sleeping = false;
    eventfd_read(mailbox->wake_fd, &ignored);
}
