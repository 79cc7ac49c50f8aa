/* JSON output. Every string is made plain. A container owns what is added to it. */
#pragma once

#include <json-c/json.h>
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

/* Every field is present: one that is unset has its default. */
json_object *json_from_message(const ProtobufCMessage *message);
/* An object with only the named field. */
json_object *json_from_field(const ProtobufCMessage *message, const char *name);

void json_put_text(json_object *object, const char *key, const char *text);
void json_put_number(json_object *object, const char *key, int64_t number);
void json_put_bool(json_object *object, const char *key, bool value);
/* Negative means none, and is written as null. */
void json_put_index(json_object *object, const char *key, int index);
/* Each returns the new, empty container. */
json_object *json_put_array(json_object *object, const char *key);
json_object *json_append_object(json_object *array);

/* Prints and frees it: indented on a terminal, otherwise on one line. */
void json_print(json_object *object);
