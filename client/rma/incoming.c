#include "client/rma/incoming.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/rma/operations.h"
#include "client/rma/signals.h"

enum taking {
    TAKEN,
    /* It must wait, and so must the commands behind it. */
    NOT_YET,
    /* The error says why. */
    NEVER_TAKEN,
};

static enum taking nonsense(struct error *error)
{
    error_set(error, ERROR_PEER_PROTOCOL, "it has sent a command that makes no sense");
    return NEVER_TAKEN;
}

static enum taking lack_memory(struct error *error)
{
    (void)out_of_memory(error);
    return NEVER_TAKEN;
}

/* A peer checks its commands against our windows, but one may have gone since. */
static enum taking refuse(struct peer *peer, struct error *error)
{
    peer->out.owes_refusal = true;
    error_set(error, ERROR_PEER_USAGE, "it has named memory that is in no window of this rank");
    return NEVER_TAKEN;
}

static enum taking take_window(struct incoming *in, const struct command *command,
                               struct error *error)
{
    if (command->window != in->window_count + 1)
        return nonsense(error);
    if (in->window_count == in->window_capacity) {
        uint32_t capacity = 2 * in->window_capacity + 8;
        void *grown = reallocarray(in->windows, capacity, sizeof *in->windows);
        if (!grown)
            return lack_memory(error);
        in->windows = grown;
        in->window_capacity = capacity;
    }
    in->windows[in->window_count++] = (struct remote_window){command->offset, command->value};
    return TAKEN;
}

static enum taking expect_data(struct group *group, struct incoming *in, struct arrival arrival,
                               uint32_t size, struct error *error)
{
    const struct window *window = group_window(group, arrival.window, arrival.offset, size);
    if (!window) {
        error_set(error, ERROR_USAGE, "a window was deregistered while a get used it");
        return NEVER_TAKEN;
    }
    struct buffer data = window_buffer(window, arrival.offset, size);
    if (!in->data)
        return client_check(in->commands, error) ? NOT_YET : NEVER_TAKEN;
    if (in->expected - in->visible == RECEIVE_SLOTS)
        return NOT_YET;
    if (!client_receive(in->data, &data, 1, &arrival.request, error))
        return NEVER_TAKEN;
    in->arrivals[in->expected++ % RECEIVE_SLOTS] = arrival;
    return TAKEN;
}

static enum taking take_put(struct group *group, struct peer *peer, const struct command *command,
                            const uint8_t *bytes, struct error *error)
{
    struct order *order = &peer->in.orders[command->order];
    const struct window *window =
        group_window(group, command->window, command->offset, command->size);
    const struct window *words =
        group_window(group, command->signal_window, command->signal_offset, sizeof command->value);
    if ((command->size && !window) || (command->signal_window && !words) ||
        (words && (uintptr_t)(words->address + command->signal_offset) % sizeof command->value))
        return refuse(peer, error);
    if (words && order->count == SIGNALS_MAX)
        return NOT_YET;
    if (command->kind == COMMAND_PUT) {
        struct arrival arrival = {.window = command->window, .offset = command->offset};
        enum taking taking = expect_data(group, &peer->in, arrival, command->size, error);
        if (taking != TAKEN)
            return taking;
        order->covers = peer->in.expected;
    } else if (command->size && window->on_gpu) {
        return nonsense(error);
    } else if (command->size) {
        memcpy(window->address + command->offset, bytes, command->size);
    }
    return !words || signals_add(group, order, command) ? TAKEN : lack_memory(error);
}

static enum taking take_get(struct group *group, struct peer *peer, const struct command *command,
                            struct error *error)
{
    if (!command->size || !group_window(group, command->window, command->offset, command->size))
        return refuse(peer, error);
    if (peer->out.failure)
        return TAKEN;
    struct operation *answer = operation_new(group, peer, command->window, command->offset);
    if (!answer)
        return lack_memory(error);
    answer->command = (struct command){.kind = COMMAND_ANSWER, .size = command->size};
    list_append(&peer->out.answers, &answer->in_queue);
    return TAKEN;
}

static enum taking take_answer(struct group *group, struct peer *peer, struct error *error)
{
    if (list_is_empty(&peer->out.gets))
        return nonsense(error);
    struct operation *get = LIST_FIRST(&peer->out.gets, struct operation, in_gets);
    struct arrival arrival = {.window = get->local_window, .offset = get->local_offset, .get = get};
    enum taking taking = expect_data(group, &peer->in, arrival, get->command.size, error);
    if (taking == TAKEN)
        list_remove(&get->in_gets);
    return taking;
}

static enum taking take_command(struct group *group, struct peer *peer,
                                const struct command *command, const uint8_t *bytes,
                                struct error *error)
{
    static const struct error refused = {
        ERROR_BAD_BUFFER, "it has refused an operation, whose window it had deregistered"};
    switch (command->kind) {
    case COMMAND_WINDOW:
        return take_window(&peer->in, command, error);
    case COMMAND_INLINE:
    case COMMAND_PUT:
        return take_put(group, peer, command, bytes, error);
    case COMMAND_GET:
        return take_get(group, peer, command, error);
    case COMMAND_ANSWER:
        return take_answer(group, peer, error);
    case COMMAND_REFUSAL:
        outgoing_fail(group, peer, &refused);
        return TAKEN;
    default:
        return nonsense(error);
    }
}

static uint8_t *message_at(const struct peer *peer, uint64_t number)
{
    return peer->block.bytes + number % MESSAGES_IN * COMMAND_MESSAGE_MAX;
}

static enum taking take_message(struct group *group, struct peer *peer, struct error *error)
{
    struct incoming *in = &peer->in;
    while (in->cursor < in->length) {
        const uint8_t *at = message_at(peer, in->taken) + in->cursor;
        uint32_t left = in->length - in->cursor;
        struct command command;
        if (left < sizeof command)
            return nonsense(error);
        memcpy(&command, at, sizeof command);
        if (command.size > MESSAGE_MAX || command_length(&command) > left ||
            command.order >= ORDERS)
            return nonsense(error);
        enum taking taking = take_command(group, peer, &command, at + sizeof command, error);
        if (taking != TAKEN)
            return taking;
        in->cursor += command_length(&command);
        group->moves++;
    }
    in->taken++;
    in->length = in->cursor = 0;
    return TAKEN;
}

static bool take_messages(struct group *group, struct peer *peer, struct error *error)
{
    struct incoming *in = &peer->in;
    while (in->taken < in->posted) {
        int length = (int)in->length;
        bool done = length;
        if (!done && !client_test(in->messages[in->taken % MESSAGES_IN], &done, &length, error))
            return false;
        if (!done)
            break;
        in->length = (uint32_t)length;
        enum taking taking = take_message(group, peer, error);
        if (taking != TAKEN)
            return taking == NOT_YET;
    }
    /* If it has failed, what was delivered before that is still to be taken. */
    while (in->posted - in->taken < MESSAGES_IN) {
        struct buffer message =
            block_buffer(&peer->block, message_at(peer, in->posted), COMMAND_MESSAGE_MAX);
        if (!client_receive(in->commands, &message, 1, &in->messages[in->posted % MESSAGES_IN],
                            error))
            return in->taken < in->posted;
        in->posted++;
    }
    return true;
}

/* One read makes the GPU see all that has landed. */
static bool start_flush(struct group *group, struct incoming *in, struct error *error)
{
    struct buffer last = {0};
    for (; in->flushing < in->landed; in->flushing++) {
        const struct arrival *arrival = &in->arrivals[in->flushing % RECEIVE_SLOTS];
        const struct window *window = group_window(group, arrival->window, arrival->offset, 1);
        if (window && window->on_gpu)
            last = window_buffer(window, arrival->offset, 1);
    }
    return client_flush(in->data, &last, 1, &in->flush, error);
}

static void finish_arrivals(struct group *group, struct incoming *in, uint64_t from, uint64_t to,
                            const struct error *why)
{
    for (; from < to; from++)
        if (in->arrivals[from % RECEIVE_SLOTS].get)
            operation_finish(group, in->arrivals[from % RECEIVE_SLOTS].get, why);
    group->moves++;
}

static bool take_data(struct group *group, struct incoming *in, struct error *error)
{
    bool done = true, is_sound = true;
    for (; done && in->landed < in->expected; in->landed += done)
        is_sound =
            client_test(in->arrivals[in->landed % RECEIVE_SLOTS].request, &done, NULL, error);
    /* What landed before a failure still counts. */
    if (in->visible == in->landed)
        return is_sound;
    if (in->visible == in->flushing && !start_flush(group, in, error))
        return false;
    done = !in->flush;
    if (!done && !client_test(in->flush, &done, NULL, error))
        return false;
    if (done) {
        finish_arrivals(group, in, in->visible, in->flushing, NULL);
        in->visible = in->flushing;
    }
    return true;
}

void incoming_turn(struct group *group, struct peer *peer)
{
    struct incoming *in = &peer->in;
    struct error error;
    if (in->commands && !in->failure && !take_messages(group, peer, &error)) {
        incoming_fail(group, peer, &error);
        if (peer->out.owes_refusal)
            group->warn(in->failure->text);
    }
    if (in->visible < in->expected && !in->data_failed && !take_data(group, in, &error)) {
        in->data_failed = true;
        incoming_fail(group, peer, &error);
        finish_arrivals(group, in, in->visible, in->expected, in->failure);
    }
}
