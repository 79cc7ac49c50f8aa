/* The TCP fabric's data streams, as docs/protocol.md describes them. A stream is a run of frames.
 *
 * This layout is part of the peer protocol (version.h). */
#pragma once

#include <assert.h>
#include <stdint.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "frames are little-endian");

enum {
    /* A frame's first word is this plus its type. Read as the length of a set-up message it is far
     * too large, which is how one port tells streams from channels. */
    STREAM_MARK = 0x59524600,
    STREAM_TYPE_MASK = 0xff,
    STREAM_WRITE_MAX = 4 << 20,
    STREAM_ADDRESS_FORMAT = 'T',
};

enum stream_frame_type {
    /* The dialler's first frame: `link`, `secret` and `queue` from the address of a link. */
    STREAM_HELLO_EXPRESS = 1,
    STREAM_HELLO_BULK = 2,
    /* The two answers to that. */
    STREAM_WELCOME = 3,
    STREAM_WRONG_PROOF = 4,
    /* `link` and `secret`: the stream serves this link too. */
    STREAM_JOIN = 5,
    /* `length` bytes of records follow. */
    STREAM_PACKET = 6,
    /* `length` bytes follow, for `offset` in the memory with `key`; then one of the next two. */
    STREAM_WRITE = 7,
    /* The bytes were the write's own. `writer` is its link, for a refusal; and `immediate`. */
    STREAM_COMMIT = 8,
    /* The write was given up half way, and only filled out so that the stream can go on. */
    STREAM_CANCEL = 9,
    /* A write of this `link` did not land, for this `reason`. */
    STREAM_REFUSAL = 10,
};

enum stream_refusal {
    REFUSAL_NONE = 0,
    REFUSAL_CLOSED = 1,
    REFUSAL_UNREGISTERED = 2,
    REFUSAL_PAGES_GONE = 3,
};

struct stream_frame {
    uint32_t type;
    uint32_t length;
    /* The addressee's number for a link. */
    uint64_t link;
    union {
        uint64_t secret, key, writer;
    };
    union {
        uint64_t queue, offset, immediate, reason;
    };
};

/* A link's address, which its daemon tells the other end's on their channel. */
struct stream_address {
    uint8_t format;
    /* 0 for a writer and 1 for a target. */
    uint8_t role;
    uint16_t port;
    uint32_t unused;
    uint8_t ip[16];
    /* All three are random. */
    uint64_t queue, link, secret;
};

static_assert(sizeof(struct stream_frame) == 32, "released layout");
static_assert(sizeof(struct stream_address) == 48, "released layout");
