#include "client/rma/outgoing.h"

#include <inttypes.h>
#include <string.h>

#include "client/rma/links.h"
#include "client/rma/operations.h"

static bool check_range(const struct peer *peer, const char *what, uint32_t window, uint64_t offset,
                        uint64_t size, struct error *error)
{
    if (window - 1 >= peer->in.window_count)
        return true;
    uint64_t limit = peer->in.windows[window - 1].size;
    return is_within(offset, size, limit) ||
           failed(error, ERROR_BAD_BUFFER,
                  "%s of %" PRIu64 " bytes at offset %" PRIu64
                  " is outside rank %u's window, which has %" PRIu64 " bytes",
                  what, size, offset, peer->rank, limit);
}

bool outgoing_check(const struct peer *peer, const struct command *command, struct error *error)
{
    return check_range(peer, command->kind == COMMAND_GET ? "a get" : "a put", command->window,
                       command->offset, command->size, error) &&
           check_range(peer, "a signal", command->signal_window, command->signal_offset,
                       sizeof command->value, error);
}

static uint8_t *next_message(const struct peer *peer)
{
    return peer->block.bytes + (MESSAGES_IN + peer->out.sent % MESSAGES_OUT) * COMMAND_MESSAGE_MAX;
}

static bool send_message(struct group *group, struct peer *peer, struct error *error)
{
    struct outgoing *out = &peer->out;
    struct buffer message = block_buffer(&peer->block, next_message(peer), out->length);
    struct request **request = &out->messages[out->sent % MESSAGES_OUT];
    if (!client_send(out->commands.end, &message, request, error))
        return false;
    if (*request) {
        out->sent++;
        out->length = 0;
        group->moves++;
    }
    return true;
}

/* A failure to send shows again at the end of the turn. */
static bool make_room(struct group *group, struct peer *peer, uint32_t length)
{
    struct outgoing *out = &peer->out;
    struct error ignored;
    if (out->length + length > COMMAND_MESSAGE_MAX)
        send_message(group, peer, &ignored);
    return out->length + length <= COMMAND_MESSAGE_MAX && out->sent - out->finished < MESSAGES_OUT;
}

static void add_command(struct peer *peer, const struct command *command, const void *bytes)
{
    uint8_t *at = next_message(peer) + peer->out.length;
    memcpy(at, command, sizeof *command);
    if (bytes)
        memcpy(at + sizeof *command, bytes, command->size);
    peer->out.length += command_length(command);
}

static void add_news(struct group *group, struct peer *peer)
{
    struct outgoing *out = &peer->out;
    while (out->announced < group->window_count && make_room(group, peer, sizeof(struct command))) {
        const struct window *window = &group->windows[out->announced];
        struct command news = {.kind = COMMAND_WINDOW,
                               .window = ++out->announced,
                               .offset = window->size,
                               .value = window->on_gpu};
        add_command(peer, &news, NULL);
    }
    if (out->owes_refusal && make_room(group, peer, sizeof(struct command))) {
        add_command(peer, &(struct command){.kind = COMMAND_REFUSAL}, NULL);
        out->owes_refusal = false;
    }
}

/* The signals behind it would vouch for its data. */
static void refuse(struct group *group, struct operation *operation, const struct error *why)
{
    unsigned order = operation->command.order;
    bool is_put = operation->command.kind != COMMAND_GET;
    LIST_EACH (struct operation, each, &operation->peer->out.queued, in_queue)
        if (each == operation ||
            (is_put && each->command.signal_window && each->command.order == order))
            operation_finish(group, each, why);
}

static bool goes_inline(const struct peer *peer, const struct command *command,
                        const struct window *source)
{
    return command->kind == COMMAND_PUT &&
           (!source || (command->size <= COMMAND_INLINE_MAX && !source->on_gpu &&
                        !peer->in.windows[command->window - 1].on_gpu));
}

static bool send_data(struct group *group, struct operation *operation, const struct window *source,
                      struct error *error)
{
    struct link *link = &operation->peer->out.data;
    struct buffer data = window_buffer(source, operation->local_offset, operation->command.size);
    return link_advance(group, link, operation->peer->rank, LINK_DATA, error) &&
           (!link->is_ready || client_send(link->end, &data, &operation->data, error));
}

/* It leaves its queue unless it has to wait. False if the connections have failed. */
static bool begin(struct group *group, struct operation *operation, struct error *error)
{
    struct peer *peer = operation->peer;
    struct command command = operation->command;
    const struct window *local =
        group_window(group, operation->local_window, operation->local_offset, command.size);
    if (command.size && !local)
        return failed(error, ERROR_USAGE, "a window was deregistered while an operation used it");
    if (goes_inline(peer, &command, local))
        command.kind = COMMAND_INLINE;
    bool has_data = command.kind == COMMAND_PUT || command.kind == COMMAND_ANSWER;
    if (!make_room(group, peer, command_length(&command)))
        return true;
    if (has_data && !send_data(group, operation, local, error))
        return false;
    if (has_data && !operation->data)
        return true;
    add_command(peer, &command,
                local && command.kind == COMMAND_INLINE ? local->address + operation->local_offset
                                                        : NULL);
    operation->message = peer->out.sent;
    list_remove(&operation->in_queue);
    if (command.kind == COMMAND_GET)
        list_append(&peer->out.gets, &operation->in_gets);
    else
        list_append(has_data ? &peer->out.in_data : &peer->out.in_messages, &operation->in_queue);
    return true;
}

static bool begin_all(struct group *group, struct peer *peer, struct list *queue,
                      struct error *error)
{
    while (!list_is_empty(queue)) {
        struct operation *operation = LIST_FIRST(queue, struct operation, in_queue);
        const struct command *command = &operation->command;
        bool is_known = command->window <= peer->in.window_count &&
                        command->signal_window <= peer->in.window_count;
        if (peer->in.failure && (!is_known || command->kind == COMMAND_GET))
            refuse(group, operation, peer->in.failure);
        else if (!is_known)
            return client_check(peer->out.commands.end, error);
        else if (!outgoing_check(peer, command, error))
            refuse(group, operation, error);
        else if (!begin(group, operation, error))
            return false;
        if (queue->next == &operation->in_queue)
            break;
    }
    return true;
}

static bool finish_messages(struct group *group, struct outgoing *out, struct error *error)
{
    bool is_sound = true;
    for (bool done = true; done && out->finished < out->sent; out->finished += done)
        is_sound = client_test(out->messages[out->finished % MESSAGES_OUT], &done, NULL, error);
    LIST_EACH (struct operation, operation, &out->in_messages, in_queue) {
        if (operation->message >= out->finished)
            break;
        operation_finish(group, operation, NULL);
    }
    return is_sound;
}

/* A peer that has closed may have taken the data first. */
static void finish_data(struct group *group, struct peer *peer)
{
    while (!list_is_empty(&peer->out.in_data)) {
        struct operation *operation = LIST_FIRST(&peer->out.in_data, struct operation, in_queue);
        struct error error;
        bool done, is_sound = client_test(operation->data, &done, NULL, &error);
        if (!is_sound)
            outgoing_fail(group, peer, &error);
        else if (!done && (!peer->out.failure || peer->out.failure->code == ERROR_PEER_CLOSED))
            return;
        operation_finish(group, operation, done ? NULL : peer->out.failure);
    }
}

static bool take_turn(struct group *group, struct peer *peer, struct error *error)
{
    struct outgoing *out = &peer->out;
    if (!link_advance(group, &out->commands, peer->rank, LINK_COMMANDS, error))
        return false;
    if (!out->commands.is_ready)
        return true;
    if (!finish_messages(group, out, error))
        return false;
    if (!peer->in.failure || out->owes_refusal)
        add_news(group, peer);
    return begin_all(group, peer, &out->answers, error) &&
           begin_all(group, peer, &out->queued, error) &&
           (!out->length || send_message(group, peer, error));
}

void outgoing_turn(struct group *group, struct peer *peer)
{
    struct error error;
    if (!peer->out.failure && !take_turn(group, peer, &error))
        outgoing_fail(group, peer, &error);
    finish_data(group, peer);
}
