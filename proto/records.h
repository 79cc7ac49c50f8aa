/* What workers say to each other over the fabric. A packet is a run of records, possibly of several
 * connections, each padded to 8 bytes. Packets may arrive in any order.
 *
 * A receiver sends a CTS only for what fits its ring, and a sender speaks only of those receives,
 * so the ring's slots are the credits. Acknowledgements are cumulative and need none.
 *
 * This layout is part of the peer protocol (version.h). */
#pragma once

#include <assert.h>
#include <stdint.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "records are little-endian");

enum record_type {
    RECORD_PING = 1,
    RECORD_PONG = 2,
    /* From the receiver. */
    RECORD_CTS = 3,
    RECORD_ACK = 4,
    RECORD_GRANT = 5,
    /* From the sender. */
    RECORD_HEADER = 6,
    RECORD_INLINE = 7,
    /* An inline message for a receive with no CTS yet. It holds only if that receive, and all
     * before it in this epoch, are regular (record_target_is_regular). */
    RECORD_EAGER = 8,
};

enum {
    RAILS_MAX = 8,
    INLINE_MAX = 4096,
    /* Messages are cut only at multiples of this, for LL128's sake. */
    CUT_ALIGNMENT = 128,
};

struct record {
    uint8_t type;
    /* CTS: the number of targets. Otherwise the buffer's index in its receive. */
    uint8_t index;
    /* With this header, without padding. */
    uint16_t length;
    /* The addressee's number for the lane, and the random mark of the connection's epoch. */
    uint32_t lane;
    uint64_t cookie;
    /* PONG: records and writes that the lane has taken in. ACK: receives delivered.
     * Otherwise the number of the receive. */
    uint64_t number;
};

enum target_flags {
    TARGET_TAKES_INLINE = 1,
    /* Messages that are not inline go where grants say, not to `address`. */
    TARGET_STAGED = 2,
};

/* CTS has one for each buffer, and GRANT has one; each is followed by a key for each rail. */
struct record_target {
    uint64_t address;
    uint32_t size;
    union {
        int32_t tag;
        /* GRANT: which part of the message goes there. */
        uint32_t offset;
    };
    uint32_t flags;
    /* GRANT: what the write's immediate data names. */
    uint32_t staging_buffer;
};

struct record_ack {
    /* Writes landed in this epoch, which opens the sender's window. */
    uint64_t arrived;
};

struct record_header {
    uint32_t size;
    /* 0 asks for grants. */
    uint32_t chunks;
};

/* `tag` is that of the epoch's first receive. */
static inline int record_target_is_regular(unsigned count, const struct record_target *first,
                                           int32_t tag)
{
    return count == 1 && first->tag == tag && (first->flags & TARGET_TAKES_INLINE);
}

static inline uint32_t record_padded(uint32_t length)
{
    return (length + 7) & ~7U;
}

/* Immediate data: the addressee's lane, and then either a granted staging buffer, or a buffer's
 * index below the low bits of its receive's number, which give the slot and its generation. */
enum {
    IMMEDIATE_LANE_SHIFT = 14,
    IMMEDIATE_STAGED = 1 << 13,
    IMMEDIATE_RECEIVES = 1 << 10,
    LANE_IDS = 1 << (32 - IMMEDIATE_LANE_SHIFT),
};

static inline uint32_t immediate_for_buffer(uint64_t receive, unsigned index)
{
    return (uint32_t)(receive % IMMEDIATE_RECEIVES) << 3 | index;
}

static_assert(sizeof(struct record) == 24, "released layout");
static_assert(sizeof(struct record_target) == 24, "released layout");
