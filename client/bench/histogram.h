/* Percentiles of any number of samples, to within 0.2%, in fixed memory. A plain value. */
#pragma once

#include <stdint.h>

/* Each power of two is cut into 2^HISTOGRAM_BITS buckets. */
enum {
    HISTOGRAM_BITS = 8
};

struct histogram {
    uint64_t samples;
    uint64_t counts[(64 - HISTOGRAM_BITS + 1) << HISTOGRAM_BITS];
};

void histogram_add(struct histogram *histogram, uint64_t value);
/* The smallest value that `percent` of the samples do not exceed; 0 if there are none. */
uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent);
