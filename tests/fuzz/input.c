#include "tests/fuzz/input.h"

#include <string.h>

#include "common/frame.h"
#include "proto/handle.h"

uint8_t input_byte(struct input *input)
{
    if (!input->left)
        return 0;
    input->left--;
    return *input->bytes++;
}

void input_fill(struct input *input, void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = input_byte(input);
}

uint64_t input_number(struct input *input)
{
    uint64_t number = input_byte(input);
    if (number < 160)
        return (number + 1) % 4;
    if (number < 192)
        return input_byte(input);
    if (number < 208)
        return KNOWN_PORT;
    if (number < 240)
        return (UINT64_C(1) << input_byte(input) % 64) - number % 2;
    if (number < 248)
        return -(number - 239);
    input_fill(input, &number, sizeof number);
    return number;
}

/* Protobuf's encoding, written from the descriptors so that new fields are fuzzed unasked. */
struct encoding {
    uint8_t bytes[FRAME_MAX_REQUEST];
    size_t length;
};

enum {
    /* Lengths take this many bytes, so that they can be filled in afterwards. */
    LENGTH_BYTES = 3,
    LONGEST_TEXT = 1020,
    ROOM_TO_FINISH = 2 * LONGEST_TEXT,
};

static void put(struct encoding *out, const void *bytes, size_t size)
{
    memcpy(out->bytes + out->length, bytes, size);
    out->length += size;
}

static void put_varint(struct encoding *out, uint64_t value)
{
    for (; value > 127; value >>= 7)
        out->bytes[out->length++] = (uint8_t)(value | 128);
    out->bytes[out->length++] = (uint8_t)value;
}

static void put_text(struct encoding *out, struct input *input, bool is_string)
{
    static const uint8_t ip[] = {KNOWN_IP};
    uint8_t choice = input_byte(input);
    size_t size = choice < 192 ? TOKEN_SIZE : input_byte(input) * (choice < 224 ? 4 : 1);
    if (is_string && choice < 192) {
        const char *text = choice < 128 ? KNOWN_BACKEND : "127.0.0.1:7483";
        put(out, text, strlen(text));
    } else if (choice >= 128 && choice < 192) {
        put(out, ip, sizeof ip);
    } else if (choice < 224) {
        memset(out->bytes + out->length, choice < 192 ? choice % 4 + 1 : '%', size);
        out->length += size;
    } else {
        input_fill(input, out->bytes + out->length, size);
        out->length += size;
    }
}

static void put_message(struct encoding *out, struct input *input,
                        const ProtobufCMessageDescriptor *type);

static void put_field(struct encoding *out, struct input *input,
                      const ProtobufCFieldDescriptor *field)
{
    bool is_string = field->type == PROTOBUF_C_TYPE_STRING;
    if (field->type == PROTOBUF_C_TYPE_FIXED64) {
        put_varint(out, field->id << 3 | PROTOBUF_C_WIRE_TYPE_64BIT);
        put(out, &(uint64_t){input_number(input)}, sizeof(uint64_t));
    } else if (field->type == PROTOBUF_C_TYPE_FIXED32) {
        put_varint(out, field->id << 3 | PROTOBUF_C_WIRE_TYPE_32BIT);
        put(out, &(uint32_t){(uint32_t)input_number(input)}, sizeof(uint32_t));
    } else if (is_string || field->type == PROTOBUF_C_TYPE_BYTES ||
               field->type == PROTOBUF_C_TYPE_MESSAGE) {
        put_varint(out, field->id << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
        size_t start = out->length += LENGTH_BYTES;
        if (field->type == PROTOBUF_C_TYPE_MESSAGE)
            put_message(out, input, field->descriptor);
        else
            put_text(out, input, is_string);
        size_t size = out->length - start;
        const uint8_t length[LENGTH_BYTES] = {size | 128, size >> 7 | 128, size >> 14};
        memcpy(out->bytes + start - LENGTH_BYTES, length, LENGTH_BYTES);
    } else {
        put_varint(out, field->id << 3 | PROTOBUF_C_WIRE_TYPE_VARINT);
        put_varint(out, field->type == PROTOBUF_C_TYPE_BOOL ? input_byte(input) % 2
                                                            : input_number(input));
    }
}

static unsigned choose_count(struct input *input, const ProtobufCFieldDescriptor *field)
{
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return field->type != PROTOBUF_C_TYPE_MESSAGE || input_byte(input) < 240;
    uint64_t count = input_number(input);
    return count < 300 ? (unsigned)count : 0;
}

static void put_message(struct encoding *out, struct input *input,
                        const ProtobufCMessageDescriptor *type)
{
    bool has_oneof =
        type->n_fields && type->fields[type->n_fields - 1].flags & PROTOBUF_C_FIELD_FLAG_ONEOF;
    unsigned chosen = has_oneof ? input_byte(input) % (type->n_fields + 1) : 0;
    for (unsigned i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        unsigned count =
            field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF ? i == chosen : choose_count(input, field);
        while (count-- && out->length < sizeof out->bytes - ROOM_TO_FINISH)
            put_field(out, input, field);
    }
}

ProtobufCMessage *input_message(struct input *input, const ProtobufCMessageDescriptor *type)
{
    static struct encoding out;
    out.length = 0;
    put_message(&out, input, type);
    ProtobufCMessage *message = protobuf_c_message_unpack(type, NULL, out.length, out.bytes);
    REQUIRE(message);
    return message;
}
