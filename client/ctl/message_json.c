#include "client/ctl/message_json.h"

#include "client/ctl/output.h"
#include "proto/admin.pb-c.h"

static json_object *from_default(const ProtobufCMessageDescriptor *type)
{
    ProtobufCMessage *message = must(malloc(type->sizeof_message));
    protobuf_c_message_init(type, message);
    json_object *object = json_from_message(message);
    free(message);
    return object;
}

/* Converts the value at `*cursor` and steps over it. */
#define TAKE(type, cursor) (*(cursor) += sizeof(type), ((type const *)(const void *)*(cursor))[-1])

static json_object *take_value(const ProtobufCFieldDescriptor *field, const char **cursor)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        return json_object_new_boolean(TAKE(protobuf_c_boolean, cursor));
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_SINT32:
    case PROTOBUF_C_TYPE_ENUM:
        return json_object_new_int(TAKE(int32_t, cursor));
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_FIXED32:
        return json_object_new_int64(TAKE(uint32_t, cursor));
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
        return json_object_new_int64(TAKE(int64_t, cursor));
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        return json_object_new_uint64(TAKE(uint64_t, cursor));
    case PROTOBUF_C_TYPE_DOUBLE:
        return json_object_new_double(TAKE(double, cursor));
    case PROTOBUF_C_TYPE_STRING:
        return json_new_text(TAKE(char *, cursor));
    case PROTOBUF_C_TYPE_MESSAGE: {
        const ProtobufCMessage *message = TAKE(void *, cursor);
        bool may_be_none = field->descriptor == &ferry__process__descriptor ||
                           field->descriptor == &ferry__verdict__descriptor;
        return message       ? json_from_message(message)
               : may_be_none ? NULL
                             : from_default(field->descriptor);
    }
    default:
        return NULL;
    }
}

static void put_field(json_object *object, const ProtobufCMessage *message,
                      const ProtobufCFieldDescriptor *field)
{
    const char *member = (const char *)message + field->offset;
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
        json_object_object_add(object, field->name, take_value(field, &member));
        return;
    }
    const char *quantifier = (const char *)message + field->quantifier_offset;
    const char *items = TAKE(char *, &member);
    json_object *array = json_put_array(object, field->name);
    for (size_t left = TAKE(size_t, &quantifier); left; left--)
        json_object_array_add(array, take_value(field, &items));
}

json_object *json_from_message(const ProtobufCMessage *message)
{
    json_object *object = must(json_object_new_object());
    for (unsigned i = 0; i < message->descriptor->n_fields; i++)
        put_field(object, message, &message->descriptor->fields[i]);
    return object;
}

json_object *json_from_field(const ProtobufCMessage *message, const char *name)
{
    json_object *object = must(json_object_new_object());
    put_field(object, message,
              protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name));
    return object;
}
