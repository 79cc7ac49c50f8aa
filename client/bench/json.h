/* What the benchmarks' JSON has in common. The caller owns every object; any thread. */
#pragma once

#include <json-c/json.h>

#include "client/bench/clock.h"

void json_put_count(json_object *object, const char *key, uint64_t count);
void json_put_real(json_object *object, const char *key, double value);
void json_put_text(json_object *object, const char *key, const char *text);
/* Puts seconds, cpu_seconds and watched_cpu_seconds. */
void json_put_cost(json_object *object, uint64_t elapsed_ns, struct cpu_time cpu);
/* Appends a new object to the array under `key`, which it makes if need be, and returns it. */
json_object *json_add_row(json_object *object, const char *key);
void json_print(json_object *object);
