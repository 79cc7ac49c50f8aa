/* Any PeerMessage, from a daemon that has dialled us and from one that we have dialled. */
#include "proto/version.h"
#include "tests/fuzz/player.h"

enum {
    FUZZERS_PORT = 1
};

static void greet(struct peer *peer)
{
    Ferry__Greeting greeting = FERRY__GREETING__INIT;
    greeting.oldest_version = greeting.newest_version = PEER_VERSION;
    greeting.deadline_ms = node_deadline_ms(&world);
    Ferry__PeerMessage message = FERRY__PEER_MESSAGE__INIT;
    message.kind_case = FERRY__PEER_MESSAGE__KIND_GREETING;
    message.greeting = &greeting;
    dispatch_peer_message(peer, &message);
}

static struct peer *dialled_peer(void)
{
    LIST_EACH (struct peer, peer, &world.peers, in_node)
        if (peer->dialled && peer->channel)
            return peer;
    return NULL;
}

static void speak(struct peer *peer, struct input *input)
{
    ProtobufCMessage *message = input_message(input, &ferry__peer_message__descriptor);
    const Ferry__PeerMessage *said = (Ferry__PeerMessage *)message;
    if (!peer->version && said->kind_case != FERRY__PEER_MESSAGE__KIND_GREETING)
        greet(peer);
    dispatch_peer_message(peer, said);
    protobuf_c_message_free_unpacked(message, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct input input = {bytes, size};
    struct player player;
    world_start();
    player_join(&player, 1, FUZZERS_PORT);
    struct channel *visit = world_visit();
    while (input.left) {
        unsigned choice = input_byte(&input) % 16;
        visit = visit->peer ? visit : world_visit();
        struct peer *peer = choice % 2 ? dialled_peer() : visit->peer;
        if (choice < 10 && peer)
            speak(peer, &input);
        else if (choice < 12 && peer)
            peer_lost(peer, "it hung up");
        else if (choice == 12)
            player_post(&player, &input);
        else
            world_run(world_choose_pause(&input));
        if (choice < 6)
            world_run(0);
    }
    world_stop();
    player_leave(&player);
    return 0;
}
