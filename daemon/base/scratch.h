/* Memory for building protobuf messages, all freed at once. A zeroed one is empty. One thread. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdarg.h>

#include "common/list.h"

struct scratch {
    struct list blocks;
};

/* Zeroed. */
void *scratch_alloc(struct scratch *scratch, size_t count, size_t size);
void *scratch_message(struct scratch *scratch, const ProtobufCMessageDescriptor *type);
#define SCRATCH_NEW(scratch, name) scratch_message(scratch, &ferry__##name##__descriptor)
/* Both format up to 1 KiB, and make the result plain text. */
__attribute__((format(printf, 2, 3))) char *scratch_text(struct scratch *scratch,
                                                         const char *format, ...);
__attribute__((format(printf, 2, 0))) char *scratch_vtext(struct scratch *scratch,
                                                          const char *format, va_list arguments);
ProtobufCBinaryData scratch_pack(struct scratch *scratch, const ProtobufCMessage *message);
/* NULL if the bytes are no such message. */
void *scratch_unpack(struct scratch *scratch, const ProtobufCMessageDescriptor *type,
                     ProtobufCBinaryData bytes);
void scratch_clear(struct scratch *scratch);

/* A message that outlasts its source. Frees what `kept` held, and then holds a copy, or NULL. */
void *scratch_keep(struct scratch *kept, const ProtobufCMessage *message);
