#include "tests/fuzz/world.h"

#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/control/control.h"
#include "daemon/engine/loop.h"
#include "tests/fuzz/echo_fabric.h"

enum {
    NICS = 2,
    /* Far more than any input can give it to do. */
    MOST_TURNS = 100000,
};

struct letter {
    struct list in_inbox;
    struct work_item *item;
    Ferry__PeerMessage *message;
};

struct node world;
static struct list channels, items;
static uint64_t now, random_state;

static uint64_t platform_now(struct platform *platform)
{
    (void)platform;
    return now;
}

static void platform_random(struct platform *platform, void *bytes, size_t size)
{
    (void)platform;
    for (size_t i = 0; i < size; i++) {
        random_state = random_state * UINT64_C(6364136223846793005) + 1;
        ((uint8_t *)bytes)[i] = (uint8_t)(random_state >> 56);
    }
}

static void post(struct list *inbox, struct letter letter)
{
    list_append(inbox, &((struct letter *)alloc_copy(&letter, sizeof letter))->in_inbox);
}

static void platform_offload(struct platform *platform, struct work_item *item)
{
    (void)platform;
    post(&items, (struct letter){.item = item});
}

static struct channel *channel_new(void)
{
    struct channel *channel = NEW(struct channel);
    list_append(&channels, &channel->in_world);
    return channel;
}

static struct channel *accept_from(struct channel *far)
{
    struct channel *channel = channel_new();
    channel->far = far;
    channel->peer = peer_accept(&world, channel, &world.address);
    return channel;
}

static struct channel *platform_dial(struct platform *platform,
                                     const struct socket_address *address, struct peer *peer)
{
    (void)platform;
    struct channel *channel = channel_new();
    channel->peer = peer;
    if (address->port == KNOWN_PORT)
        channel->far = accept_from(channel);
    return channel;
}

static void platform_send(struct channel *channel, const ProtobufCMessage *message, int fd)
{
    (void)fd;
    uint8_t *bytes = alloc_zeroed(1, protobuf_c_message_get_packed_size(message));
    size_t size = protobuf_c_message_pack(message, bytes);
    if (channel->far)
        post(&channel->far->inbox,
             (struct letter){.message = ferry__peer_message__unpack(NULL, size, bytes)});
    free(bytes);
}

static void platform_pause(struct channel *channel, bool paused)
{
    channel->paused = paused;
}

static bool platform_has_unread(struct channel *channel)
{
    (void)channel;
    return false;
}

static void platform_hang_up(struct channel *channel)
{
    channel->client = NULL;
    channel->peer = NULL;
    if (channel->far)
        post(&channel->far->inbox, (struct letter){0});
}

void world_start(void)
{
    static struct platform platform = {.now = platform_now,
                                       .random = platform_random,
                                       .offload = platform_offload,
                                       .dial = platform_dial,
                                       .send = platform_send,
                                       .pause = platform_pause,
                                       .has_unread = platform_has_unread,
                                       .hang_up = platform_hang_up};
    static struct fabric fabrics[NICS];
    static struct discovered_nic nics[NICS];
    static const struct discovery discovery = {.nics = nics, .count = NICS};
    const struct socket_address address = {{{KNOWN_IP}}, KNOWN_PORT};
    for (unsigned i = 0; i < NICS; i++) {
        fabrics[i] = echo_fabric;
        nics[i].fabric = &fabrics[i];
        nics[i].info = (struct nic_info){.name = {'n', (char)('0' + i)},
                                         .port = 1,
                                         .kind = NIC_TCP,
                                         .guid = i + 1,
                                         .up = true,
                                         .subnet = {address.ip, 104}};
    }
    now = random_state = SECOND;
    world = (struct node){.platform = &platform,
                          .discovery = &discovery,
                          .address = address,
                          .pidfd = -1,
                          .mailbox.wake_fd = -1};
    settings_set_defaults(&world.settings);
    world.settings.engine.workers = 2;
    world.settings.peers.allow.count = 1;
    world.settings.peers.ports = (struct port_range){1, KNOWN_PORT};
    log_set_level(LOG_CRIT);
    struct error why;
    REQUIRE(control_start(&world, 1, NULL, &why));
}

static bool deliver(struct channel *channel, struct list *inbox)
{
    if (list_is_empty(inbox))
        return false;
    struct letter *letter = LIST_POP(inbox, struct letter, in_inbox);
    if (!channel) {
        letter->item->work(letter->item);
        letter->item->done(letter->item);
    } else if (channel->peer && letter->message) {
        dispatch_peer_message(channel->peer, letter->message);
    } else if (channel->peer) {
        peer_lost(channel->peer, "it hung up");
    }
    ferry__peer_message__free_unpacked(letter->message, NULL);
    free(letter);
    return true;
}

static bool turn(void)
{
    now += 20 * MICROSECOND;
    bool busy = mailbox_run(&world.mailbox);
    control_turn(&world);
    busy |= deliver(NULL, &items);
    LIST_EACH (struct channel, channel, &channels, in_world)
        busy |= deliver(channel, &channel->inbox);
    for (unsigned i = 0; i < world.engine->options.worker_count; i++) {
        struct worker *worker = world.engine->workers[i];
        if (worker_turn(worker, now) || !worker_prepare_sleep(worker))
            busy = true;
        worker_woke(worker);
    }
    return busy;
}

void world_run(uint64_t duration)
{
    now += duration;
    for (unsigned turns = 0, idle = 0; idle < 2; idle = turn() ? 0 : idle + 1)
        REQUIRE(++turns < MOST_TURNS);
}

uint64_t world_choose_pause(struct input *input)
{
    static const uint64_t pauses[] = {0, 20 * MILLISECOND, SECOND, 40 * SECOND};
    return pauses[input_byte(input) % COUNT_OF(pauses)];
}

void world_stop(void)
{
    LIST_EACH (struct channel, channel, &channels, in_world)
        if (channel->client && !channel->client->job)
            dispatch_client_lost(channel->client);
    control_stop(&world);
    for (int waits = 0; !control_is_idle(&world); waits++) {
        REQUIRE(waits < 50);
        world_run(100 * MILLISECOND);
    }
    world_run(0);
    control_finish(&world);
    REQUIRE(list_is_empty(&world.users) && list_is_empty(&world.peers));
    REQUIRE(!world.unauthenticated_count && !world.probe_count);
    while (!list_is_empty(&channels)) {
        struct channel *channel = LIST_POP(&channels, struct channel, in_world);
        REQUIRE(!channel->client && !channel->peer);
        while (deliver(channel, &channel->inbox)) {
        }
        free(channel);
    }
    echo_reset();
}

struct channel *world_call(uid_t uid, bool is_admin)
{
    struct channel *channel = channel_new();
    channel->client = local_client_new(&(struct local_client){
        .node = &world, .channel = channel, .is_admin = is_admin, .uid = uid, .pidfd = -1});
    return channel;
}

struct channel *world_visit(void)
{
    return accept_from(NULL);
}

void world_request(struct channel *channel, const Ferry__Request *request, const int *fds,
                   unsigned fd_count)
{
    for (int waits = 0; channel->client && channel->paused; waits++) {
        REQUIRE(waits < 100);
        world_run(waits ? 100 * MILLISECOND : 0);
    }
    if (!channel->client)
        return;
    struct frame_reader reader = {.frame = {(ProtobufCMessage *)&request->base, {0}, fd_count}};
    for (unsigned i = 0; i < fd_count; i++)
        reader.frame.fds[i] = dup(fds[i]);
    struct query *query = dispatch_request(channel->client, &reader.frame);
    while (query && !query_advance(query)) {
    }
    if (query)
        query_free(query);
    reader.frame.message = NULL;
    frame_reader_clear(&reader);
}
