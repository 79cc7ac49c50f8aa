/* Packets, immediates and notices from the fabric, into a live sender and receiver. */
#include <string.h>

#include "daemon/conn/connection.h"
#include "daemon/engine/loop.h"
#include "tests/fuzz/echo_fabric.h"
#include "tests/fuzz/player.h"

static struct lane *choose_lane(struct player *player, struct input *input)
{
    unsigned choice = input_byte(input);
    struct connection *connection =
        map_get(&player->channel->client->job->connection_ids, 2 + choice % 2);
    if (!connection_is_working(connection))
        return NULL;
    return &connection->epoch->lanes[choice < 192 ? 0 : choice / 2 % connection->epoch->lane_count];
}

/* The header is right, so that the record reaches its flow. Returns its padded length. */
static uint32_t make_record(uint8_t *out, const struct lane *lane, struct input *input)
{
    struct record record = {.lane = lane->id, .cookie = lane->epoch->cookie};
    record.type = input_byte(input) % 10;
    record.index = (uint8_t)input_number(input);
    record.number = input_number(input);
    uint32_t words = input_byte(input) % 2 ? 2 : input_byte(input) % 96;
    for (uint32_t i = 0; i < words; i++)
        memcpy(out + sizeof record + 4 * i, &(uint32_t){(uint32_t)(input_number(input) - 1)}, 4);
    record.length = (uint16_t)(sizeof record + 4 * words);
    memcpy(out, &record, sizeof record);
    return record_padded(record.length);
}

/* Its check is right, so that the sender takes it. */
static void write_notice(const struct lane *lane, struct input *input)
{
    uint64_t words[sizeof(struct notice) / sizeof(uint64_t)];
    struct notice notice;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = input_number(input);
    memcpy(&notice, words, sizeof notice);
    notice.check = notice_check(&notice, lane->epoch->cookie);
    ((struct notice *)lane->link->board)[input_byte(input) % BOARD_SLOTS] = notice;
}

static void arrive(const struct lane *lane, unsigned choice, struct input *input)
{
    uint8_t packet[FABRIC_PACKET_MAX] = {0};
    struct fabric_event event = {.kind = FABRIC_PACKET, .packet = packet};
    if (choice == 0) {
        event.kind = FABRIC_REMOTE_WRITE;
        event.immediate = lane->id << IMMEDIATE_LANE_SHIFT ^ (uint32_t)(input_number(input) - 1);
        event.length = (uint32_t)input_number(input);
    } else {
        event.length = make_record(packet, lane, input);
    }
    if (choice == 1) {
        input_fill(input, packet + input_byte(input), 4);
        event.length = (uint32_t)(input_number(input) % (sizeof packet + 1));
    }
    echo_inject(lane->link->endpoint->queue, &event);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct input input = {bytes, size};
    struct player player;
    unsigned kind = input_byte(&input);
    echo_fabric.traits.tells_lengths = kind & 1;
    echo_fabric.traits.has_boards = (kind & 3) == 3;
    world_start();
    player_join(&player, 1, KNOWN_PORT);
    while (input.left) {
        unsigned choice = input_byte(&input) % 16;
        const struct lane *lane = choice < 7 ? choose_lane(&player, &input) : NULL;
        if (lane && lane->link->board && choice >= 5)
            write_notice(lane, &input);
        else if (lane)
            arrive(lane, choice, &input);
        else if (choice < 13)
            player_post(&player, &input);
        else if (choice < 15)
            echo_set_mute(choice == 13);
        world_run(choice == 15 ? world_choose_pause(&input) : 0);
    }
    world_stop();
    player_leave(&player);
    return 0;
}
