#include "client/rma/operations.h"

#include <stdlib.h>

static struct error no_memory = {ERROR_SYSTEM, "out of memory"};

struct operation *operation_new(struct group *group, struct peer *peer, uint32_t local_window,
                                uint64_t local_offset)
{
    struct operation *operation =
        list_is_empty(&group->spare_operations)
            ? malloc(sizeof *operation)
            : LIST_POP(&group->spare_operations, struct operation, in_group);
    if (!operation)
        return NULL;
    *operation = (struct operation){.peer = peer,
                                    .local_window = local_window,
                                    .local_offset = local_offset,
                                    .state = OPERATION_RUNNING};
    list_append(&group->operations, &operation->in_group);
    if (local_window)
        group->windows[local_window - 1].users++;
    group->unfinished++;
    return operation;
}

void operation_free(struct group *group, struct operation *operation)
{
    operation->state = OPERATION_FREE;
    list_remove(&operation->in_group);
    list_prepend(&group->spare_operations, &operation->in_group);
}

void operation_finish(struct group *group, struct operation *operation, const struct error *why)
{
    list_remove(&operation->in_queue);
    list_remove(&operation->in_gets);
    if (operation->local_window)
        group->windows[operation->local_window - 1].users--;
    group->unfinished--;
    group->moves++;
    operation->state = why ? OPERATION_FAILED : OPERATION_DONE;
    if (operation->command.kind == COMMAND_ANSWER)
        operation_free(group, operation);
    else if (why)
        group->last_failure = *why;
}

static void fail_queue(struct group *group, struct list *queue, const struct error *why)
{
    LIST_EACH (struct operation, operation, queue, in_queue)
        operation_finish(group, operation, why);
}

static void fail_gets(struct group *group, struct peer *peer, const struct error *why)
{
    LIST_EACH (struct operation, get, &peer->out.gets, in_gets)
        operation_finish(group, get, why);
}

/* A peer that closes is how every job ends, and concerns only operations that need it. */
static struct error *keep_failure(struct group *group, const struct peer *peer,
                                  const struct error *why)
{
    struct error *kept = malloc(sizeof *kept);
    if (kept)
        error_set(kept, why->code, "one-sided traffic of rank %u with rank %u: %s", group->rank,
                  peer->rank, why->text);
    if (why->code != ERROR_PEER_CLOSED && why->code != ERROR_PEER_USAGE)
        group_fail(group, kept ?: why);
    return kept ?: &no_memory;
}

void outgoing_fail(struct group *group, struct peer *peer, const struct error *why)
{
    struct outgoing *out = &peer->out;
    if (out->failure)
        return;
    why = out->failure = keep_failure(group, peer, why);
    fail_queue(group, &out->queued, why);
    fail_queue(group, &out->answers, why);
    fail_queue(group, &out->in_messages, why);
    /* A peer that has closed may have answered first. */
    if (why->code != ERROR_PEER_CLOSED || !peer->in.commands)
        fail_gets(group, peer, why);
}

void incoming_fail(struct group *group, struct peer *peer, const struct error *why)
{
    if (peer->in.failure)
        return;
    peer->in.failure = keep_failure(group, peer, why);
    fail_gets(group, peer, peer->in.failure);
}

void peer_free_failures(struct peer *peer)
{
    if (peer->out.failure != &no_memory)
        free(peer->out.failure);
    if (peer->in.failure != &no_memory)
        free(peer->in.failure);
}
