/* Any Request, with any fds, from a job, a newcomer and an operator. Another job must not notice.
 */
#include "tests/fuzz/player.h"

static void request(struct channel *channel, const struct player *player, struct input *input)
{
    const int owned[] = {player->arena_fd, player->doorbell_fd, player->memory_fd};
    int fds[3];
    unsigned choice = input_byte(input), count = choice % 4;
    for (unsigned i = 0; i < count; i++)
        fds[i] = owned[(choice / 4 + i) % COUNT_OF(owned)];
    ProtobufCMessage *message = input_message(input, &ferry__request__descriptor);
    world_request(channel, (Ferry__Request *)message, fds, count);
    protobuf_c_message_free_unpacked(message, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct input input = {bytes, size};
    struct player player, bystander;
    world_start();
    player_join(&player, 1, KNOWN_PORT);
    player_join(&bystander, 200, KNOWN_PORT);
    world.settings.limits.connections = world.settings.limits.registrations = 4;
    struct channel *channels[] = {player.channel, world_call(1, false), world_call(0, true)};
    while (input.left) {
        unsigned choice = input_byte(&input) % 16;
        struct channel *channel = channels[choice % COUNT_OF(channels)];
        if (choice < 10)
            request(channel, &player, &input);
        else if (choice < 12)
            player_post(&player, &input);
        else if (choice == 12)
            world_run(world_choose_pause(&input) % (10 * SECOND));
        else if (channel->client)
            dispatch_client_lost(channel->client);
    }
    player_check(&bystander);
    world_stop();
    player_leave(&player);
    player_leave(&bystander);
    return 0;
}
