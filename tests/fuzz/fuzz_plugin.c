/* Any Reply, as the first and as a later one, and any handle, into the plugin's library.
 * The linker gives it __wrap_frame_connect in place of a daemon's socket. */
#include <semaphore.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/lib/state.h"
#include "proto/version.h"
#include "tests/fuzz/input.h"

int __wrap_frame_connect(const char *directory, const char *name);

/* The session's thread connects with a directory, and gets a sound Welcome. */
static const struct attach_options session_options = {.runtime_dir = "session"};
static int session_socket = -1;
static sem_t connected;
static const ProtobufCMessage *first_reply;

static void say(int socket, const ProtobufCMessage *message)
{
    struct frame_writer writer = {0};
    REQUIRE(frame_queue(&writer, message, NULL, 0));
    frame_flush(&writer, socket);
    frame_writer_clear(&writer);
}

static void say_welcome(int socket)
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
    welcome.deadline_ms = UINT32_MAX;
    Ferry__Reply reply = FERRY__REPLY__INIT;
    reply.kind_case = FERRY__REPLY__KIND_WELCOME;
    reply.welcome = &welcome;
    say(socket, &reply.base);
}

int __wrap_frame_connect(const char *directory, const char *name)
{
    int pair[2];
    (void)name;
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    if (*directory) {
        say_welcome(pair[0]);
        session_socket = pair[0];
        sem_post(&connected);
    } else {
        say(pair[0], first_reply);
        close(pair[0]);
    }
    return pair[1];
}

static void await_connection(void)
{
    while (sem_wait(&connected) != 0) {
    }
}

static void attach_to(const ProtobufCMessage *reply)
{
    static const struct attach_options options;
    static struct daemon_info daemon;
    struct attachment attachment;
    struct error error = {0};
    first_reply = reply;
    if (attach(&attachment, &options, false, 0, &daemon, &error) != ATTACHED) {
        REQUIRE(error.text[0]);
        return;
    }
    REQUIRE(daemon.nic_count && daemon.nic_count <= NICS_OFFERED_MAX && daemon.deadline_ms);
    detach(&attachment);
}

static void connect_to_handle(struct client *client, struct input *input)
{
    struct handle handle = {.magic = HANDLE_MAGIC, .version = HANDLE_VERSION, .fabric = 1};
    struct error error = {0};
    struct end *end;
    size_t from = input_byte(input) % sizeof handle, count = input_byte(input) % 16;
    input_fill(input, (char *)&handle + from, count < sizeof handle - from ? count : 0);
    /* The second call finds the attempt that the first has parked in the handle. */
    for (int call = 0; call < 2; call++)
        REQUIRE(client_connect(client, 0, client, -1, &handle, &end, &error) ? !end
                                                                             : error.text[0]);
}

/* Ends the conversation, and waits for the next. */
static void dismiss(int socket)
{
    Ferry__Reply reply = FERRY__REPLY__INIT;
    reply.kind_case = FERRY__REPLY__KIND_ERROR;
    reply.error = (char *)"that is all";
    say(socket, &reply.base);
    shutdown(socket, SHUT_WR);
    await_connection();
    close(socket);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static struct client *client;
    static int socket;
    struct input input = {bytes, size};
    if (!client) {
        struct error error;
        sem_init(&connected, 0, 0);
        REQUIRE((client = client_open(&session_options, 0, &error)));
        await_connection();
        socket = session_socket;
    }
    /* So that the ids in replies can match. */
    pthread_mutex_lock(&client->session->lock);
    client->session->last_id = 0;
    pthread_mutex_unlock(&client->session->lock);

    while (input.left) {
        if (input_byte(&input) % 4 == 0) {
            connect_to_handle(client, &input);
            continue;
        }
        ProtobufCMessage *reply = input_message(&input, &ferry__reply__descriptor);
        attach_to(reply);
        say(socket, reply);
        protobuf_c_message_free_unpacked(reply, NULL);
    }
    /* The replies may have ended the first conversation before all its ends were made. */
    for (int round = 0; round < 2; round++) {
        dismiss(socket);
        socket = session_socket;
    }
    client_reclaim(client, client);
    return 0;
}
