/* Puts with a signal, through the plugin's table for one-sided traffic. As measure.h. */
#pragma once

#include "client/bench/measure.h"

struct puts;

/* A group of two ranks, one for each side. */
struct puts *puts_open(struct session *session);
void puts_close(struct puts *puts);
/* Until the signal shows at the target. */
struct measurement puts_measure_latency(struct puts *puts, size_t size);
struct measurement puts_measure_bandwidth(struct puts *puts, size_t size);
