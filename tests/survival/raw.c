#include "tests/survival/raw.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/handle.h"
#include "proto/paths.h"
#include "proto/ring.h"
#include "proto/version.h"

static struct raw raw_on(int socket)
{
    CHECK(socket >= 0);
    return (struct raw){socket, {.type = &ferry__reply__descriptor, .max_length = FRAME_MAX_REPLY}};
}

struct raw raw_connect(const struct ferryd *ferryd, const char *name)
{
    int socket;
    AWAIT((socket = frame_connect(ferryd->dir, name)) != -EAGAIN);
    return raw_on(socket);
}

struct raw raw_dial(struct ferryd *ferryd)
{
    long port = strtol(strrchr(peer_address(ferryd), ':') + 1, NULL, 10);
    return raw_on(connect_on_loopback((uint16_t)port));
}

int sealed_memfd(size_t size)
{
    int fd = memfd_create("raw", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    CHECK(fd >= 0 && ftruncate(fd, (off_t)size) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    return fd;
}

struct raw raw_join(const struct ferryd *ferryd)
{
    struct raw raw = raw_connect(ferryd, CLIENT_SOCKET);
    Ferry__Hello hello = FERRY__HELLO__INIT;
    hello.oldest_version = hello.newest_version = CLIENT_VERSION;
    const Ferry__Reply *reply = raw_ask(&raw, RAW_REQUEST(HELLO, hello, &hello), NULL, 0);
    CHECK(reply->kind_case == FERRY__REPLY__KIND_WELCOME);

    const int fds[] = {sealed_memfd(sizeof(struct arena)), eventfd(0, EFD_CLOEXEC)};
    Ferry__Device device = FERRY__DEVICE__INIT;
    device.id = 1;
    device.n_nics = 1;
    device.nics = &reply->welcome->nics[0]->key;
    reply = raw_ask(&raw, RAW_REQUEST(DEVICE, device, &device), fds, 2);
    CHECK(reply->kind_case == FERRY__REPLY__KIND_OUTCOME && !reply->outcome->failure);
    close(fds[0]);
    close(fds[1]);
    return raw;
}

void raw_close(struct raw *raw)
{
    frame_reader_clear(&raw->reader);
    close(raw->socket);
}

bool raw_send(struct raw *raw, const Ferry__Request *request, const int *fds, unsigned fd_count)
{
    struct frame_writer writer = {0};
    CHECK(frame_queue(&writer, &request->base, fds, fd_count));
    bool sent = frame_flush(&writer, raw->socket) && !writer.queued_bytes;
    frame_writer_clear(&writer);
    return sent;
}

const Ferry__Reply *raw_hear(struct raw *raw)
{
    for (;;) {
        CHECK(poll(&(struct pollfd){raw->socket, POLLIN, 0}, 1, patience_ms()) == 1);
        enum frame_status status = frame_read(&raw->reader, raw->socket);
        const Ferry__Reply *reply = (const Ferry__Reply *)raw->reader.frame.message;
        if (status != FRAME_AGAIN && (!reply || reply->kind_case != FERRY__REPLY__KIND_PULSE))
            return reply;
    }
}

const Ferry__Reply *raw_ask(struct raw *raw, const Ferry__Request *request, const int *fds,
                            unsigned fd_count)
{
    /* A daemon that has hung up may still have left its reason. */
    raw_send(raw, request, fds, fd_count);
    const Ferry__Reply *reply = raw_hear(raw);
    CHECK(reply);
    return reply;
}

const char *raw_refusal(const Ferry__Reply *reply)
{
    CHECK(reply);
    if (reply->kind_case == FERRY__REPLY__KIND_ERROR)
        return reply->error;
    CHECK(reply->kind_case == FERRY__REPLY__KIND_OUTCOME);
    CHECK(reply->outcome->failure || reply->outcome->use_shadow);
    return reply->outcome->error;
}

const Ferry__Reply *raw_query(struct raw *raw)
{
    Ferry__Query query = FERRY__QUERY__INIT;
    query.jobs = query.connections = query.events = query.metrics = true;
    return raw_ask(raw, RAW_REQUEST(QUERY, query, &query), NULL, 0);
}

void raw_request_connections(struct raw *raw)
{
    Ferry__Query query = FERRY__QUERY__INIT;
    query.connections = true;
    CHECK(raw_send(raw, RAW_REQUEST(QUERY, query, &query), NULL, 0));
}

void raw_listen(struct raw *raw, unsigned count)
{
    uint8_t token[TOKEN_SIZE];
    Ferry__End end = FERRY__END__INIT;
    end.device = 1;
    end.token = (ProtobufCBinaryData){sizeof token, token};
    for (end.ring = 0; end.ring < count; end.ring++) {
        end.id = end.ring + 2;
        CHECK(getrandom(token, sizeof token, 0) == sizeof token);
        CHECK(!raw_ask(raw, RAW_REQUEST(END, end, &end), NULL, 0)->outcome->failure);
    }
}

bool raw_is_cut_off(struct raw *raw)
{
    char bytes[4096];
    ssize_t got = recv(raw->socket, bytes, sizeof bytes, MSG_DONTWAIT);
    return got == 0 || (got < 0 && errno != EAGAIN);
}
