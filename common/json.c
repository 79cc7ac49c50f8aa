#include "common/json.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"

enum {
    INDENTED = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED
};

static void *allocated(void *memory)
{
    if (!memory)
        errx(EXIT_FAILURE, "out of memory");
    return memory;
}

json_object *json_new_text(const char *text)
{
    char *plain = allocated(strdup(text ? text : ""));
    text_make_plain(plain);
    json_object *object = allocated(json_object_new_string(plain));
    free(plain);
    return object;
}

void json_put_text(json_object *object, const char *key, const char *text)
{
    json_object_object_add(object, key, json_new_text(text));
}

void json_put_number(json_object *object, const char *key, int64_t number)
{
    json_object_object_add(object, key, json_object_new_int64(number));
}

void json_put_real(json_object *object, const char *key, double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.6g", value);
    json_object_object_add(object, key, json_object_new_double_s(value, text));
}

void json_put_bool(json_object *object, const char *key, bool value)
{
    json_object_object_add(object, key, json_object_new_boolean(value));
}

void json_put_index(json_object *object, const char *key, int index)
{
    json_object_object_add(object, key, index < 0 ? NULL : json_object_new_int(index));
}

json_object *json_put_array(json_object *object, const char *key)
{
    json_object *array = json_object_object_get(object, key);
    if (!array) {
        array = allocated(json_object_new_array());
        json_object_object_add(object, key, array);
    }
    return array;
}

json_object *json_append_object(json_object *array)
{
    json_object *object = allocated(json_object_new_object());
    json_object_array_add(array, object);
    return object;
}

static void print(json_object *object, int layout)
{
    puts(json_object_to_json_string_ext(object, layout | JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(object);
}

void json_print(json_object *object)
{
    print(object, isatty(STDOUT_FILENO) ? INDENTED : 0);
}

void json_print_indented(json_object *object)
{
    print(object, INDENTED);
}
