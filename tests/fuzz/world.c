#include "tests/fuzz/world.h"

#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/engine/worker.h"
#include "tests/fuzz/echo_fabric.h"

enum {
    NICS = 2,
    /* Far more than any input can give it to do. */
    MOST_TURNS = 100000,
};

struct letter {
    struct list in_inbox;
    struct chore *chore;
    Ferry__PeerMessage *message;
};

struct node world;
static struct list wires, chores;
static uint64_t now, random_state;

static uint64_t host_now(struct host *host)
{
    (void)host;
    return now;
}

static void host_random(struct host *host, void *bytes, size_t size)
{
    (void)host;
    for (size_t i = 0; i < size; i++) {
        random_state = random_state * UINT64_C(6364136223846793005) + 1;
        ((uint8_t *)bytes)[i] = (uint8_t)(random_state >> 56);
    }
}

static void post(struct list *inbox, struct letter letter)
{
    list_append(inbox, &((struct letter *)alloc_copy(&letter, sizeof letter))->in_inbox);
}

static void host_offload(struct host *host, struct chore *chore)
{
    (void)host;
    post(&chores, (struct letter){.chore = chore});
}

static struct wire *wire_new(void)
{
    struct wire *wire = NEW(struct wire);
    list_append(&wires, &wire->in_world);
    return wire;
}

static struct wire *accept_from(struct wire *far)
{
    struct wire *wire = wire_new();
    wire->far = far;
    wire->peer = peer_accept(&world, wire, &world.address);
    return wire;
}

static struct wire *host_dial(struct host *host, const struct socket_address *address,
                              struct peer *peer)
{
    (void)host;
    struct wire *wire = wire_new();
    wire->peer = peer;
    if (address->port == KNOWN_PORT)
        wire->far = accept_from(wire);
    return wire;
}

static void host_send(struct wire *wire, const ProtobufCMessage *message, int fd)
{
    (void)fd;
    uint8_t *bytes = alloc_zeroed(1, protobuf_c_message_get_packed_size(message));
    size_t size = protobuf_c_message_pack(message, bytes);
    if (wire->far)
        post(&wire->far->inbox,
             (struct letter){.message = ferry__peer_message__unpack(NULL, size, bytes)});
    free(bytes);
}

static void host_pause(struct wire *wire, bool paused)
{
    wire->paused = paused;
}

static void host_hang_up(struct wire *wire)
{
    wire->caller = NULL;
    wire->peer = NULL;
    if (wire->far)
        post(&wire->far->inbox, (struct letter){0});
}

static void host_remember_drain(struct host *host, bool draining)
{
    (void)host, (void)draining;
}

void world_start(void)
{
    static struct host host = {.now = host_now,
                               .random = host_random,
                               .offload = host_offload,
                               .dial = host_dial,
                               .send = host_send,
                               .pause = host_pause,
                               .hang_up = host_hang_up,
                               .remember_drain = host_remember_drain};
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
    world = (struct node){.host = &host,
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
    REQUIRE(node_start(&world, 1, NULL, &why));
}

static bool deliver(struct wire *wire, struct list *inbox)
{
    if (list_is_empty(inbox))
        return false;
    struct letter *letter = LIST_POP(inbox, struct letter, in_inbox);
    if (!wire) {
        letter->chore->work(letter->chore);
        letter->chore->done(letter->chore);
    } else if (wire->peer && letter->message) {
        peer_receive(wire->peer, letter->message);
    } else if (wire->peer) {
        peer_lost(wire->peer, "it hung up");
    }
    ferry__peer_message__free_unpacked(letter->message, NULL);
    free(letter);
    return true;
}

static bool turn(void)
{
    now += 20 * MICROSECOND;
    node_tick(&world);
    bool busy = mailbox_run(&world.mailbox);
    busy |= deliver(NULL, &chores);
    LIST_EACH (struct wire, wire, &wires, in_world)
        busy |= deliver(wire, &wire->inbox);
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
    LIST_EACH (struct wire, wire, &wires, in_world)
        if (wire->caller && !wire->caller->job)
            caller_lost(wire->caller);
    node_stop(&world);
    for (int waits = 0; !node_is_idle(&world); waits++) {
        REQUIRE(waits < 50);
        world_run(100 * MILLISECOND);
    }
    world_run(0);
    node_finish(&world);
    REQUIRE(list_is_empty(&world.users) && list_is_empty(&world.peers));
    REQUIRE(!world.stranger_count && !world.probe_count);
    while (!list_is_empty(&wires)) {
        struct wire *wire = LIST_POP(&wires, struct wire, in_world);
        REQUIRE(!wire->caller && !wire->peer);
        while (deliver(wire, &wire->inbox)) {
        }
        free(wire);
    }
    echo_reset();
}

struct wire *world_call(uid_t uid, bool is_admin)
{
    struct wire *wire = wire_new();
    wire->caller = caller_new(&(struct caller){
        .node = &world, .wire = wire, .is_admin = is_admin, .uid = uid, .pidfd = -1});
    return wire;
}

struct wire *world_visit(void)
{
    return accept_from(NULL);
}

void world_request(struct wire *wire, const Ferry__Request *request, const int *fds,
                   unsigned fd_count)
{
    for (int waits = 0; wire->caller && wire->paused; waits++) {
        REQUIRE(waits < 100);
        world_run(waits ? 100 * MILLISECOND : 0);
    }
    if (!wire->caller)
        return;
    struct frame_reader reader = {.frame = {(ProtobufCMessage *)&request->base, {0}, fd_count}};
    for (unsigned i = 0; i < fd_count; i++)
        reader.frame.fds[i] = dup(fds[i]);
    caller_receive(wire->caller, &reader.frame);
    reader.frame.message = NULL;
    frame_reader_clear(&reader);
}
