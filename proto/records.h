/* What workers say to each other over the fabric. A packet is a run of records, possibly of several
 * connections, each padded to 8 bytes. Packets may arrive in any order.
 *
 * A receiver sends a CTS only for what fits its ring, and a sender speaks only of those receives,
 * so the ring's slots are the credits. Acknowledgements are cumulative and need none.
 *
 * This layout is part of the peer protocol (version.h). */
#pragma once

#include <assert.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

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
    /* The sender has stopped looking at its board. Answer with a PONG, and send the next CTS or ACK
     * in a packet. */
    RECORD_DOZING = 9,
};

enum {
    RAILS_MAX = 8,
    INLINE_MAX = 16 << 10,
    /* In the index of an INLINE or EAGER: its send has completed, so its ACK is in no hurry. */
    RECORD_RELEASED = 0x80,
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
    /* Jobs compete for the receiver's NIC, so it wants to know of a message before that lands. */
    TARGET_WANTS_HEADER = 4,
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

/* Immediate data: the addressee's lane, and then either a granted staging buffer, or two flags, the
 * low bits of a receive's number, which give the slot and its generation, and a buffer's index. */
enum {
    IMMEDIATE_LANE_SHIFT = 14,
    IMMEDIATE_STAGED = 1 << 13,
    /* This write is the whole message, and no HEADER comes. */
    IMMEDIATE_WHOLE = 1 << 12,
    /* As RECORD_RELEASED. */
    IMMEDIATE_RELEASED = 1 << 11,
    IMMEDIATE_RECEIVES = 1 << 8,
    LANE_IDS = 1 << (32 - IMMEDIATE_LANE_SHIFT),
};

/* Where the fabric has them, a sender has a board: memory to which its receiver writes notices in
 * place of ACK records, and of CTS records with one target. Receive N's has slot N % 32. */
enum {
    BOARD_ACK_SLOT = 32,
    BOARD_SLOTS = 33,
    NOTICE_RAILS = 5,
};

struct notice {
    /* 1 + the number of the receive; in the last slot, how many notices have been written there. */
    uint64_t number;
    /* As in an ACK. */
    uint64_t delivered, arrived;
    struct record_target target;
    uint64_t keys[NOTICE_RAILS];
    /* A NIC may place the bytes in any order, and this shows whether all have come. */
    uint64_t check;
};

static inline uint64_t notice_check(const struct notice *notice, uint64_t cookie)
{
    uint64_t sum = cookie, word;
    for (size_t at = 0; at < offsetof(struct notice, check); at += sizeof word) {
        memcpy(&word, (const char *)notice + at, sizeof word);
        sum = (sum ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        sum ^= sum >> 32;
    }
    return sum;
}

static_assert(sizeof(struct notice) == 96, "released layout");
static_assert(sizeof(struct record) == 24, "released layout");
static_assert(sizeof(struct record_target) == 24, "released layout");
