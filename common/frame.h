/* Frames on a stream socket: a 4-byte little-endian length, then one protobuf message.
 * File descriptors ride on a frame's first byte.
 *
 * A reader or writer belongs to one thread. Neither blocks unless its socket does, and either may
 * be moved by copying. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <sys/types.h>

#include "common/list.h"

enum {
    FRAME_MAX_FDS = 250,
    /* What the daemon accepts, and what its answers may reach. */
    FRAME_MAX_REQUEST = 64 << 10,
    FRAME_MAX_REPLY = 64 << 20,
};

/* The frame owns its fds. To keep one, take it with frame_take_fd. */
struct frame {
    ProtobufCMessage *message;
    int fds[FRAME_MAX_FDS];
    unsigned fd_count;
};

struct frame_reader {
    const ProtobufCMessageDescriptor *type;
    uint32_t max_length;
    /* May be NULL. Takes each fd that arrives, and returns what the frame gets: it, or -1. */
    int (*screen)(int fd);
    /* Closes the fds that no one has taken. NULL stands for close. */
    int (*discard)(int fd);
    /* May be NULL. Stands in for the socket, as recv would, and brings no fds. */
    ssize_t (*receive)(void *source, void *bytes, size_t size);
    void *source;
    uint32_t have;
    uint8_t header[4];
    uint8_t *body;
    struct frame frame;
};

enum frame_status {
    FRAME_READY,
    FRAME_AGAIN,
    FRAME_CLOSED,
    FRAME_GARBAGE,
};

/* On FRAME_READY, reader->frame holds the message until the next call on this reader. */
enum frame_status frame_read(struct frame_reader *reader, int socket);
void frame_reader_clear(struct frame_reader *reader);
/* -1 if the frame has no such fd. */
int frame_take_fd(struct frame *frame, unsigned index);

struct frame_writer {
    struct queued_frame *first, *last;
    size_t queued_bytes;
};

/* Copies the message and duplicates the fds. False, with errno set, if it cannot. */
bool frame_queue(struct frame_writer *writer, const ProtobufCMessage *message, const int *fds,
                 unsigned fd_count);
/* For a frame that is made in parts: room for `size` more bytes of the stream, or NULL. */
uint8_t *frame_queue_bytes(struct frame_writer *writer, size_t size);
/* Moves all that `from` holds behind what `to` does. */
void frame_writer_splice(struct frame_writer *to, struct frame_writer *from);
/* Sends what the socket takes. False if the socket is broken. */
bool frame_flush(struct frame_writer *writer, int socket);
void frame_writer_clear(struct frame_writer *writer);

/* Connects to DIRECTORY/NAME, whatever the path's length, waiting 50 ms at most. Returns a
 * non-blocking socket or -errno. */
int frame_connect(const char *directory, const char *name);
