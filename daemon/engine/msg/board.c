#include "daemon/engine/msg/board.h"

#include <string.h>

enum {
    WORDS = sizeof(struct notice) / sizeof(uint64_t)
};

static_assert(BOARD_SLOTS * sizeof(struct notice) <= FABRIC_BOARD_SIZE, "the slots fit a board");
static_assert((int)BOARD_ACK_SLOT == (int)RECEIVE_SLOTS, "each receive has a slot");

bool board_write(struct flow *flow, unsigned slot, struct notice *notices, unsigned count)
{
    struct lane *lane = flow->epoch->lanes;
    for (unsigned i = 0; i < count; i++)
        notices[i].check = notice_check(&notices[i], flow->epoch->cookie);
    if (lane->link->endpoint->queue->fabric->ops->write_board(
            lane->link, slot * sizeof *notices, notices, count * sizeof *notices) != FABRIC_POSTED)
        return false;
    lane->sent += count;
    return true;
}

bool board_read(const struct flow *flow, unsigned slot, struct notice *notice)
{
    const uint64_t *from = (const void *)board_slot(flow, slot);
    uint64_t words[WORDS];
    for (unsigned i = 0; i < WORDS; i++)
        words[i] = SHARED_ACQUIRE(from[i]);
    memcpy(notice, words, sizeof *notice);
    return notice->check == notice_check(notice, flow->epoch->cookie);
}
