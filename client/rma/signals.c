#include "client/rma/signals.h"

#include <stdlib.h>

#include "client/rma/words.h"

bool signals_add(struct group *group, struct order *order, const struct command *command)
{
    struct signal *signal = list_is_empty(&group->spare_signals)
                                ? malloc(sizeof *signal)
                                : LIST_POP(&group->spare_signals, struct signal, in_order);
    if (!signal)
        return false;
    *signal = (struct signal){.covers = order->covers,
                              .window = command->signal_window,
                              .offset = command->signal_offset,
                              .value = command->value};
    list_append(&order->signals, &signal->in_order);
    order->count++;
    list_ensure(&group->orders_with_signals, &order->in_group);
    return true;
}

/* Writes to two words may land in either order, so a context has one word in each round. */
static bool apply(struct group *group, struct order *order, const struct signal *signal)
{
    const struct window *window =
        group_window(group, signal->window, signal->offset, sizeof signal->value);
    const struct word *earlier = order->round == group->words.round ? order->word : NULL;
    if (earlier && (earlier->window != signal->window || earlier->offset != signal->offset))
        return false;
    if (!window)
        return true;
    if (!window->on_gpu) {
        __atomic_fetch_add((uint64_t *)(void *)(window->address + signal->offset), signal->value,
                           __ATOMIC_SEQ_CST);
        return true;
    }
    struct word *word = words_join(&group->words, signal->window, signal->offset);
    if (!word)
        return false;
    word->sum += signal->value;
    order->word = word;
    order->round = group->words.round;
    return true;
}

void signals_turn(struct group *group)
{
    struct list served = {0};
    words_turn(group);
    LIST_EACH (struct order, order, &group->orders_with_signals, in_group) {
        LIST_EACH (struct signal, signal, &order->signals, in_order) {
            if (signal->covers > order->peer->in.visible || !apply(group, order, signal))
                break;
            list_remove(&signal->in_order);
            list_prepend(&group->spare_signals, &signal->in_order);
            order->count--;
            list_remove(&order->in_group);
            group->moves++;
        }
        if (!list_is_empty(&order->signals))
            list_ensure(&served, &order->in_group);
    }
    /* They go last, so that those which found the round full are first for the next. */
    while (!list_is_empty(&served))
        list_append(&group->orders_with_signals, list_pop(&served));
    words_turn(group);
}
