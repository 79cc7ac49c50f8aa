/* A job that posts, and scribbles on its rings and doorbell. Another job must not notice. */
#include <string.h>

#include "daemon/conn/recovery.h"
#include "tests/fuzz/player.h"

static void scribble(struct player *player, struct input *input)
{
    uint8_t choice = input_byte(input);
    struct queue *queue = choice % 2 ? &player->sender : &player->receiver;
    uint32_t *words = choice < 240 ? (void *)queue->ring : (void *)&player->arena->doorbell;
    /* Mostly the header and the first slots, which are the ones in use. */
    size_t at = input_byte(input) + (choice & 2 ? offsetof(struct ring, sends) / 4 : 0) +
                (choice & 12 ? 0 : input_byte(input) * 2);
    uint64_t value = input_number(input);
    memcpy(words + at, &value, choice & 16 ? sizeof value : sizeof *words);
    queue_ring_doorbell(queue);
}

/* A new epoch reads the whole ring again. */
static void restart_epoch(struct player *player)
{
    static const struct error flap = {ERROR_PORT_DOWN, "a flap"};
    if (player->channel->client)
        LIST_EACH (struct connection, connection, &player->channel->client->job->connections,
                   in_job)
            recovery_lose_nic(connection, 0, &flap);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct input input = {bytes, size};
    struct player player, bystander;
    world_start();
    player_join(&player, 1, KNOWN_PORT);
    player_join(&bystander, 200, KNOWN_PORT);
    while (input.left) {
        unsigned choice = input_byte(&input) % 16;
        if (choice < 6)
            player_post(&player, &input);
        else if (choice < 12)
            scribble(&player, &input);
        else if (choice == 12)
            restart_epoch(&player);
        else
            world_run(20 * MILLISECOND);
    }
    player_check(&bystander);
    world_stop();
    player_leave(&player);
    player_leave(&bystander);
    return 0;
}
