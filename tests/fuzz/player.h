/* A job in the world, with a device on both NICs, a region, and a connection to itself. Its device
 * and region have id 1, and its ends 2 and 3. */
#pragma once

#include "client/lib/queue.h"
#include "tests/fuzz/world.h"

enum {
    PLAYER_BYTES = 64 << 10
};

struct player {
    struct channel *channel;
    int arena_fd, doorbell_fd, memory_fd;
    struct arena *arena;
    uint8_t *memory;
    struct queue sender, receiver;
};

/* `name` is its user, its nonce and each byte of its token. Its sender dials `port`. */
void player_join(struct player *player, uint8_t name, uint16_t port);
/* After world_stop. */
void player_leave(struct player *player);
/* Posts a send or a receive, which need not be valid. */
void player_post(struct player *player, struct input *input);
/* Aborts unless a message gets through whole. */
void player_check(struct player *player);
