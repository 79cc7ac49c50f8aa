/* Any Reply, as the first and as a later one, and any handle, into the plugin's library. */
#include <string.h>

#include "client/lib/conversation.h"
#include "client/lib/devices.h"
#include "client/lib/ends.h"
#include "client/lib/lifetime.h"
#include "client/lib/listening.h"
#include "client/lib/regions.h"
#include "proto/version.h"
#include "tests/fuzz/input.h"

static uint64_t clock_ms;
static const Ferry__Reply *next_reply;

static uint64_t now(struct client_platform *platform)
{
    (void)platform;
    return clock_ms;
}

static bool fill(struct client_platform *platform, void *bytes, size_t size)
{
    (void)platform;
    memset(bytes, (int)clock_ms, size);
    return true;
}

static void do_nothing(struct client_platform *platform)
{
    (void)platform;
}

static int connect_at_once(struct client_platform *platform)
{
    (void)platform;
    return 0;
}

static enum send_result send_nowhere(struct client_platform *platform,
                                     const Ferry__Request *request, const int *fds, unsigned count)
{
    (void)platform, (void)fds, (void)count;
    REQUIRE(ferry__request__get_packed_size(request) < FRAME_MAX_REQUEST);
    return SENT;
}

static enum frame_status receive(struct client_platform *platform, const Ferry__Reply **reply)
{
    (void)platform;
    *reply = next_reply;
    next_reply = NULL;
    return *reply ? FRAME_READY : FRAME_AGAIN;
}

static void say(struct client *client, const Ferry__Reply *reply)
{
    clock_ms += SESSION_TICK_MS;
    next_reply = reply;
    while (!conversation_step(&client->session)) {
    }
    next_reply = NULL;
    const struct daemon_info *daemon = &client->session.latest;
    REQUIRE(client->session.state != SESSION_ATTACHED ||
            (daemon->nic_count && daemon->nic_count <= NICS_OFFERED_MAX && daemon->deadline_ms));
    REQUIRE(!client->session.lost || client->session.lost_why.text[0]);
}

static void say_welcome(struct client *client)
{
    uint8_t ip[] = {KNOWN_IP};
    Ferry__NicKey key = FERRY__NIC_KEY__INIT;
    Ferry__OfferedNic nic = FERRY__OFFERED_NIC__INIT, *nics = &nic;
    nic.key = &key;
    Ferry__Welcome welcome = FERRY__WELCOME__INIT;
    welcome.version = CLIENT_VERSION;
    welcome.ip = (ProtobufCBinaryData){sizeof ip, ip};
    welcome.fabric = 1;
    welcome.n_nics = 1;
    welcome.nics = &nics;
    welcome.deadline_ms = 5000;
    Ferry__Reply reply = FERRY__REPLY__INIT;
    reply.kind_case = FERRY__REPLY__KIND_WELCOME;
    reply.welcome = &welcome;
    say(client, &reply);
}

static void connect_to_handle(struct client *client, struct input *input)
{
    struct handle handle = {.magic = HANDLE_MAGIC, .version = HANDLE_VERSION, .fabric = 1};
    struct error error = {0};
    struct end *end = NULL;
    size_t from = input_byte(input) % sizeof handle, count = input_byte(input) % 16;
    input_fill(input, (char *)&handle + from, count < sizeof handle - from ? count : 0);
    /* The second call finds the attempt that the first has parked in the handle. */
    for (int call = 0; call < 2; call++)
        REQUIRE((end = end_connect(client, 0, NULL, -1, &handle, &error)) || error.text[0]);
    if (end && input_byte(input) % 2)
        end_discard(end);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static struct client_platform platform = {.now = now,
                                              .random = fill,
                                              .wake = do_nothing,
                                              .connect = connect_at_once,
                                              .send = send_nowhere,
                                              .receive = receive,
                                              .hang_up = do_nothing};
    static const struct attach_options options;
    static char page[4096];
    struct input input = {bytes, size};
    struct error error;
    clock_ms = 0;
    struct client *client = client_new(&platform, &options);
    REQUIRE(client);
    say_welcome(client);
    REQUIRE(devices_begin(client, &error) && listening_begin(client, 0, NULL, &error) &&
            region_open(client->devices[0], &(struct memory){.address = page, .size = sizeof page},
                        NULL, &error));

    while (input.left) {
        unsigned choice = input_byte(&input) % 8;
        if (choice == 0) {
            connect_to_handle(client, &input);
        } else if (choice == 1) {
            say_welcome(client);
        } else {
            ProtobufCMessage *reply = input_message(&input, &ferry__reply__descriptor);
            say(client, (const Ferry__Reply *)reply);
            protobuf_c_message_free_unpacked(reply, NULL);
        }
    }
    client_free(client);
    return 0;
}
