/* A fuzzer's bytes, read as choices. Zeroes, which also follow the end, make the plainest ones. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

/* Values that a message must guess to get anywhere. */
#define KNOWN_BACKEND "echo"
#define KNOWN_IP 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1
enum {
    KNOWN_PORT = 7483
};

#define REQUIRE(condition) \
    ((condition)           \
         ? (void)0         \
         : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), abort()))

struct input {
    const uint8_t *bytes;
    size_t left;
};

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

uint8_t input_byte(struct input *input);
void input_fill(struct input *input, void *bytes, size_t size);
/* Mostly small, or at the edge of some width. */
uint64_t input_number(struct input *input);
/* Any message of that type. The caller frees it with protobuf_c_message_free_unpacked. */
ProtobufCMessage *input_message(struct input *input, const ProtobufCMessageDescriptor *type);
