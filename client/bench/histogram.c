#include "client/bench/histogram.h"

enum {
    STEPS = 1 << HISTOGRAM_BITS
};

void histogram_add(struct histogram *histogram, uint64_t value)
{
    unsigned shift = 63 - __builtin_clzll(value | STEPS) - HISTOGRAM_BITS;
    histogram->counts[shift * STEPS + (value >> shift)]++;
    histogram->samples++;
}

static uint64_t middle_of(unsigned bucket)
{
    if (bucket < 2 * STEPS)
        return bucket;
    unsigned shift = bucket / STEPS - 1;
    return (2 * (uint64_t)(STEPS + bucket % STEPS) + 1) << (shift - 1);
}

uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent)
{
    uint64_t rank = (histogram->samples * percent + 99) / 100;
    unsigned bucket = 0;
    for (uint64_t seen = histogram->counts[0]; seen < rank; seen += histogram->counts[bucket])
        bucket++;
    return middle_of(bucket);
}
