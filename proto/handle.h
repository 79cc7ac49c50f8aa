/* The bytes that NCCL carries from a listener to the rank that connects to it. */
#pragma once

#include <assert.h>
#include <stdint.h>

#define HANDLE_MAGIC "FerryNet"

enum {
    HANDLE_SIZE = 128,
    HANDLE_VERSION = 1,
    TOKEN_SIZE = 16,
};

struct handle {
    char magic[8];
    uint16_t version;
    /* The listening daemon: its kind of fabric, its address, and which run of it this is. */
    uint16_t fabric;
    uint16_t port;
    uint16_t reserved;
    uint8_t ip[16];
    uint64_t incarnation;
    /* Random. Whoever presents it may connect. */
    uint8_t token[TOKEN_SIZE];
    /* Zero from the listener. The connecting plugin parks its attempt here between calls. */
    uint64_t attempt;
    uint8_t unused[64];
};

static_assert(sizeof(struct handle) == HANDLE_SIZE, "NCCL carries 128 bytes");
