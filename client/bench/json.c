#include "client/bench/json.h"

#include <stdio.h>

void json_put_count(json_object *object, const char *key, uint64_t count)
{
    json_object_object_add(object, key, json_object_new_int64((int64_t)count));
}

void json_put_real(json_object *object, const char *key, double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.6g", value);
    json_object_object_add(object, key, json_object_new_double_s(value, text));
}

void json_put_text(json_object *object, const char *key, const char *text)
{
    json_object_object_add(object, key, text ? json_object_new_string(text) : NULL);
}

void json_put_cost(json_object *object, uint64_t elapsed_ns, struct cpu_time cpu)
{
    json_put_real(object, "seconds", (double)elapsed_ns / SECOND);
    json_put_real(object, "cpu_seconds", (double)cpu.own / SECOND);
    json_put_real(object, "watched_cpu_seconds", (double)cpu.watched / SECOND);
}

json_object *json_add_row(json_object *object, const char *key)
{
    json_object *rows = json_object_object_get(object, key), *row = json_object_new_object();
    if (!rows) {
        rows = json_object_new_array();
        json_object_object_add(object, key, rows);
    }
    json_object_array_add(rows, row);
    return row;
}

void json_print(json_object *object)
{
    puts(json_object_to_json_string_ext(object, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                    JSON_C_TO_STRING_NOSLASHESCAPE));
}
