#include "client/rma/core.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/rma/incoming.h"
#include "client/rma/links.h"
#include "client/rma/operations.h"
#include "client/rma/outgoing.h"
#include "client/rma/signals.h"

bool core_begin(struct group *group, void *const *handles, unsigned ranks, unsigned rank,
                struct error *error)
{
    if (rank >= ranks)
        return failed(error, ERROR_USAGE, "a group of %d ranks has no rank %d", (int)ranks,
                      (int)rank);
    group->handles = calloc(ranks, sizeof *group->handles);
    group->peers = calloc(ranks, sizeof(struct peer *));
    if (!group->handles || !group->peers)
        return out_of_memory(error);
    for (unsigned i = 0; i < ranks; i++)
        memcpy(&group->handles[i], handles[i], sizeof *group->handles);
    group->rank = rank;
    group->ranks = ranks;
    /* The token is random. NCCL carries only 63 bits of a handle. */
    memcpy(&group->mark, group->handles[rank].token, sizeof group->mark);
    group->mark = group->mark >> 1 | 1;
    return true;
}

static void free_signals(struct list *signals)
{
    while (!list_is_empty(signals))
        free(LIST_POP(signals, struct signal, in_order));
}

static void free_operations(struct list *operations)
{
    while (!list_is_empty(operations))
        free(LIST_POP(operations, struct operation, in_group));
}

void core_end(struct group *group)
{
    LIST_EACH (struct peer, peer, &group->peers_in_use, in_group) {
        for (unsigned i = 0; i < ORDERS; i++)
            free_signals(&peer->in.orders[i].signals);
        peer_free_failures(peer);
        free(peer->in.windows);
        free(peer);
    }
    free_signals(&group->spare_signals);
    free_operations(&group->operations);
    free_operations(&group->spare_operations);
    for (uint32_t i = 0; i < group->window_count; i++)
        core_remove_window(&group->windows[i]);
    free(group->windows);
    free(group->peers);
    free(group->handles);
}

void core_add_blocks(struct group *group, struct block first, unsigned count)
{
    static_assert(sizeof(struct group_block) <= BLOCK_SIZE, "the group has one block");
    group->spare = first;
    group->spare_blocks = count;
    group->wants_blocks = false;
    if (!group->own.bytes)
        block_take(group, &group->own);
}

uint64_t core_add_window(struct group *group, struct window window)
{
    if (group->window_count == group->window_capacity) {
        uint32_t capacity = 2 * group->window_capacity + 8;
        void *grown = reallocarray(group->windows, capacity, sizeof window);
        if (!grown)
            return 0;
        group->windows = grown;
        group->window_capacity = capacity;
    }
    /* Without it, each word is read every time. */
    if (window.on_gpu && window.never_reset)
        window.known = calloc(window.size / 8 + 1, sizeof *window.known);
    group->windows[group->window_count++] = window;
    return (uint64_t)group->mark << 32 | group->window_count;
}

struct window *core_find_window(const struct group *group, uint64_t handle, struct error *error)
{
    uint32_t index = (uint32_t)handle - 1;
    if (handle >> 32 == group->mark && index < group->window_count &&
        group->windows[index].registration)
        return &group->windows[index];
    error_set(error, ERROR_BAD_HANDLE, "%#" PRIx64 " is no window of this group", handle);
    return NULL;
}

void core_remove_window(struct window *window)
{
    free(window->known);
    *window = (struct window){.users = window->users};
}

static bool check_data(const struct group *group, const struct transfer *transfer,
                       struct error *error)
{
    const struct window *local = core_find_window(group, transfer->local.handle, error);
    if (!local || !core_find_window(group, transfer->remote.handle, error))
        return false;
    if (transfer->size > MESSAGE_MAX)
        return failed(error, ERROR_USAGE, "%zu bytes are over the limit of 1 GiB for a put or get",
                      transfer->size);
    return is_within(transfer->local.offset, transfer->size, local->size) ||
           failed(error, ERROR_BAD_BUFFER,
                  "%zu bytes at offset %" PRIu64
                  " are outside this rank's window, which has %" PRIu64 " bytes",
                  transfer->size, transfer->local.offset, local->size);
}

static bool check(const struct group *group, const struct transfer *transfer, struct error *error)
{
    if (transfer->rank >= group->ranks)
        return failed(error, ERROR_USAGE, "a group of %u ranks has no rank %u", group->ranks,
                      transfer->rank);
    if (transfer->size && !check_data(group, transfer, error))
        return false;
    return !transfer->has_signal ||
           (core_find_window(group, transfer->signal.handle, error) &&
            (transfer->signal.offset % sizeof transfer->value == 0 ||
             failed(error, ERROR_BAD_BUFFER, "a signal's offset, %" PRIu64 ", is no multiple of 8",
                    transfer->signal.offset)));
}

static struct command command_for(const struct transfer *transfer)
{
    return (struct command){.kind = transfer->is_get ? COMMAND_GET : COMMAND_PUT,
                            .order = transfer->context % ORDERS,
                            .size = (uint32_t)transfer->size,
                            .window = transfer->size ? (uint32_t)transfer->remote.handle : 0,
                            .offset = transfer->remote.offset,
                            .signal_window =
                                transfer->has_signal ? (uint32_t)transfer->signal.handle : 0,
                            .signal_offset = transfer->signal.offset,
                            .value = transfer->value};
}

static void count(const struct group *group, const struct transfer *transfer)
{
    struct one_sided_counts *counts = client_one_sided_counts(group->words.link.end);
    if (transfer->size)
        __atomic_fetch_add(transfer->is_get ? &counts->gets : &counts->puts, 1, __ATOMIC_RELAXED);
    if (transfer->has_signal)
        __atomic_fetch_add(&counts->signals, 1, __ATOMIC_RELAXED);
}

bool core_start(struct group *group, const struct transfer *transfer, struct operation **operation,
                struct error *error)
{
    struct command command = command_for(transfer);
    *operation = NULL;
    if (!check(group, transfer, error))
        return false;
    struct peer *peer = peer_get(group, transfer->rank);
    if (!peer)
        return out_of_memory(error);
    if (peer->out.failure) {
        *error = *peer->out.failure;
        return false;
    }
    if (!outgoing_check(peer, &command, error))
        return false;
    *operation = operation_new(group, peer, command.size ? (uint32_t)transfer->local.handle : 0,
                               transfer->local.offset);
    if (!*operation)
        return out_of_memory(error);
    (*operation)->command = command;
    count(group, transfer);
    if (!command.size && !command.signal_window) {
        operation_finish(group, *operation, NULL);
        return true;
    }
    list_append(&peer->out.queued, &(*operation)->in_queue);
    /* Otherwise it waits for the next turn, and shares a message with those that follow it. */
    if (peer->block.bytes && peer->out.sent == peer->out.finished)
        outgoing_turn(group, peer);
    return true;
}

static void serve(struct group *group, struct peer *peer)
{
    if (!peer->block.bytes && (peer->in.failure || !block_take(group, &peer->block)))
        return;
    incoming_turn(group, peer);
    outgoing_turn(group, peer);
}

bool core_test(struct group *group, struct operation *operation, bool *done, struct error *error)
{
    *done = false;
    if (operation->state == OPERATION_FREE)
        return failed(error, ERROR_USAGE, "that request has finished already");
    if (operation->state == OPERATION_RUNNING) {
        links_accept(group);
        serve(group, operation->peer);
        signals_turn(group);
    }
    if (operation->state == OPERATION_RUNNING)
        return true;
    *done = operation->state == OPERATION_DONE;
    if (!*done)
        *error = group->last_failure;
    operation_free(group, operation);
    return *done;
}

void core_turn(struct group *group)
{
    links_accept(group);
    LIST_EACH (struct peer, peer, &group->peers_in_use, in_group)
        serve(group, peer);
    signals_turn(group);
}
