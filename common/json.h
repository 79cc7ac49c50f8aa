/* JSON output, over json-c. Every string is made plain, and a container owns what is added to it.
 * Any thread. Not for the plugin, which links only libc. */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>

/* NULL is taken as empty. */
json_object *json_new_text(const char *text);

void json_put_text(json_object *object, const char *key, const char *text);
void json_put_number(json_object *object, const char *key, int64_t number);
/* With six significant digits. */
void json_put_real(json_object *object, const char *key, double value);
void json_put_bool(json_object *object, const char *key, bool value);
/* Negative means none, and is written as null. */
void json_put_index(json_object *object, const char *key, int index);
/* Returns the array under `key`, which it makes if need be. */
json_object *json_put_array(json_object *object, const char *key);
/* Returns the new, empty object. */
json_object *json_append_object(json_object *array);

/* Both print the object and free it. The first indents only on a terminal. */
void json_print(json_object *object);
void json_print_indented(json_object *object);
