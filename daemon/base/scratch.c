#include "daemon/base/scratch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "daemon/base/alloc.h"

void *scratch_alloc(struct scratch *scratch, size_t count, size_t size)
{
    struct list *block = alloc_zeroed(1, sizeof *block + count * size);
    list_append(&scratch->blocks, block);
    return block + 1;
}

void *scratch_message(struct scratch *scratch, const ProtobufCMessageDescriptor *type)
{
    void *message = scratch_alloc(scratch, 1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

char *scratch_vtext(struct scratch *scratch, const char *format, va_list arguments)
{
    char text[1024];
    vsnprintf(text, sizeof text, format, arguments);
    text_make_plain(text);
    return memcpy(scratch_alloc(scratch, strlen(text) + 1, 1), text, strlen(text) + 1);
}

char *scratch_text(struct scratch *scratch, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = scratch_vtext(scratch, format, arguments);
    va_end(arguments);
    return text;
}

ProtobufCBinaryData scratch_pack(struct scratch *scratch, const ProtobufCMessage *message)
{
    uint8_t *bytes = scratch_alloc(scratch, protobuf_c_message_get_packed_size(message), 1);
    return (ProtobufCBinaryData){protobuf_c_message_pack(message, bytes), bytes};
}

static void *allocate(void *scratch, size_t size)
{
    return scratch_alloc(scratch, 1, size);
}

static void release(void *scratch, void *memory)
{
    (void)scratch;
    if (!memory)
        return;
    list_remove((struct list *)memory - 1);
    free((struct list *)memory - 1);
}

void *scratch_unpack(struct scratch *scratch, const ProtobufCMessageDescriptor *type,
                     ProtobufCBinaryData bytes)
{
    return protobuf_c_message_unpack(type, &(ProtobufCAllocator){allocate, release, scratch},
                                     bytes.len, bytes.data);
}

void scratch_clear(struct scratch *scratch)
{
    while (!list_is_empty(&scratch->blocks))
        free(list_pop(&scratch->blocks));
}

void *scratch_keep(struct scratch *kept, const ProtobufCMessage *message)
{
    struct scratch packed = {0};
    scratch_clear(kept);
    void *copy =
        message ? scratch_unpack(kept, message->descriptor, scratch_pack(&packed, message)) : NULL;
    scratch_clear(&packed);
    return copy;
}
