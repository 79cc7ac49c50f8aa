/* The daemon's messages as JSON. The caller owns the result. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/json.h"

/* Every field is present: one that is unset has its default. */
json_object *json_from_message(const ProtobufCMessage *message);
/* An object with only the named field. */
json_object *json_from_field(const ProtobufCMessage *message, const char *name);
