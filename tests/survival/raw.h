/* A client that speaks the protocol itself, and so can say what the plugin never would. */
#pragma once

#include "common/frame.h"
#include "tests/survival/tools.h"

struct raw {
    int socket;
    struct frame_reader reader;
};

#define RAW_REQUEST(which, member, ...)                                      \
    (&(Ferry__Request){PROTOBUF_C_MESSAGE_INIT(&ferry__request__descriptor), \
                       FERRY__REQUEST__KIND_##which,                         \
                       {.member = (__VA_ARGS__)}})

/* `name` is ADMIN_SOCKET or CLIENT_SOCKET. */
struct raw raw_connect(const struct ferryd *ferryd, const char *name);
/* To its port for peers. */
struct raw raw_dial(struct ferryd *ferryd);
/* Connects, says Hello, and adds a device with id 1. */
struct raw raw_join(const struct ferryd *ferryd);
void raw_close(struct raw *raw);

/* False if the socket does not take it all. */
bool raw_send(struct raw *raw, const Ferry__Request *request, const int *fds, unsigned fd_count);
/* The next reply that is not a pulse, or NULL at the end. It lasts until the next call. */
const Ferry__Reply *raw_hear(struct raw *raw);
const Ferry__Reply *raw_ask(struct raw *raw, const Ferry__Request *request, const int *fds,
                            unsigned fd_count);
/* The text of a reply that must be an error, or a refusing Outcome. */
const char *raw_refusal(const Ferry__Reply *reply);
const Ferry__Reply *raw_query(struct raw *raw);
/* Asks for a list of connections, and does not wait for it. */
void raw_request_connections(struct raw *raw);
/* In one that has joined: opens this many listeners. */
void raw_listen(struct raw *raw, unsigned count);
/* Reads what has come. True once the daemon has hung up. */
bool raw_is_cut_off(struct raw *raw);

int sealed_memfd(size_t size);
