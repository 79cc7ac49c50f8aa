#include "tests/fuzz/player.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/lib/memfd.h"
#include "proto/handle.h"
#include "proto/version.h"

#define ASK(player, which, member, fds, count)                                            \
    world_request((player)->channel,                                                      \
                  &(Ferry__Request){PROTOBUF_C_MESSAGE_INIT(&ferry__request__descriptor), \
                                    FERRY__REQUEST__KIND_##which,                         \
                                    {.member = &(member)}},                               \
                  fds, count)

static void *share(int *fd, size_t size)
{
    struct error error;
    *fd = -1;
    void *memory =
        memfd_ensure(fd, "player", size, &error) ? memfd_map(*fd, 0, size, &error) : NULL;
    REQUIRE(memory);
    return memory;
}

static void add_device(struct player *player)
{
    Ferry__NicKey keys[] = {nic_key(&world.nics[0].info), nic_key(&world.nics[1].info)};
    Ferry__NicKey *list[] = {&keys[0], &keys[1]};
    Ferry__Device device = FERRY__DEVICE__INIT;
    device.id = 1;
    device.n_nics = 2;
    device.nics = list;
    const int fds[] = {player->arena_fd, player->doorbell_fd};
    ASK(player, DEVICE, device, fds, 2);
}

static void add_ends(struct player *player, uint8_t name, uint16_t port)
{
    uint8_t token[TOKEN_SIZE];
    memset(token, name, sizeof token);
    Ferry__End end = FERRY__END__INIT;
    end.device = 1;
    end.token = (ProtobufCBinaryData){sizeof token, token};
    end.peer_ip = (ProtobufCBinaryData){sizeof world.address.ip, world.address.ip.bytes};
    end.peer_port = port;
    for (end.ring = 0; end.ring < 2; end.ring++) {
        end.id = 2 + end.ring;
        end.sends = end.ring == 1;
        end.nonce = end.sends ? name : 0;
        queue_init(end.sends ? &player->sender : &player->receiver, player->arena, end.ring,
                   player->doorbell_fd);
        ASK(player, END, end, NULL, 0);
    }
}

void player_join(struct player *player, uint8_t name, uint16_t port)
{
    player->channel = world_call(name, false);
    player->arena = share(&player->arena_fd, sizeof(struct arena));
    player->memory = share(&player->memory_fd, PLAYER_BYTES);
    player->doorbell_fd = eventfd(0, EFD_NONBLOCK);

    Ferry__Hello hello = FERRY__HELLO__INIT;
    hello.oldest_version = hello.newest_version = CLIENT_VERSION;
    ASK(player, HELLO, hello, NULL, 0);
    add_device(player);
    Ferry__Region region = FERRY__REGION__INIT;
    region.id = 1;
    region.kind = FERRY__REGION__KIND__SHADOW;
    region.length = PLAYER_BYTES;
    ASK(player, REGION, region, &player->memory_fd, 1);
    add_ends(player, name, port);
    world_run(0);
    REQUIRE(port != KNOWN_PORT || player->sender.ring->connected);
}

void player_leave(struct player *player)
{
    munmap(player->arena, sizeof(struct arena));
    munmap(player->memory, PLAYER_BYTES);
    close(player->arena_fd);
    close(player->memory_fd);
    close(player->doorbell_fd);
}

static struct extent choose_extent(struct input *input)
{
    static const uint32_t sizes[] = {PLAYER_BYTES / 2, 5000, 100, 0};
    uint8_t choice = input_byte(input);
    struct extent extent = {1, sizes[choice % 4], 0, choice / 4 % 2};
    if (choice >= 240) {
        extent.region = (uint32_t)input_number(input);
        extent.size = (uint32_t)input_number(input);
        extent.offset = input_number(input);
    }
    return extent;
}

void player_post(struct player *player, struct input *input)
{
    struct extent extents[GROUP_MAX];
    unsigned choice = input_byte(input), count = choice < 192 ? 1 : choice % GROUP_MAX + 1;
    for (unsigned i = 0; i < count; i++)
        extents[i] = choose_extent(input);
    if (choice % 16 == 15)
        queue_flush(&player->receiver, extents[0].region, extents[0].offset);
    else if (choice % 2 || count > 1)
        queue_receive(&player->receiver, extents, count);
    else if (queue_can_send(&player->sender))
        queue_send(&player->sender, extents);
}

void player_check(struct player *player)
{
    const uint32_t half = PLAYER_BYTES / 2;
    unsigned slot = queue_next_send_slot(&player->sender);
    memset(player->memory, 'm', half);
    uint64_t receive = queue_receive(&player->receiver, &(struct extent){1, half, half, 0}, 1);
    uint64_t send = queue_send(&player->sender, &(struct extent){1, half, 0, 0});
    for (int waits = 0; !queue_is_sent(&player->sender, slot, send); waits++) {
        REQUIRE(waits < 100);
        world_run(20 * MILLISECOND);
    }
    REQUIRE(queue_is_received(&player->receiver, receive));
    REQUIRE(memcmp(player->memory, player->memory + half, half) == 0);
}
