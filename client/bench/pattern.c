#include "client/bench/pattern.h"

#include <string.h>

enum {
    WORD = sizeof(uint64_t),
    STAMP_STRIDE = 64 * 1024 / WORD,
};

/* The three multipliers are odd and otherwise arbitrary. */
uint64_t pattern_seed(uint64_t stream, uint64_t message)
{
    return (stream + 1) * UINT64_C(0xbf58476d1ce4e5b9) + message * UINT64_C(0x94d049bb133111eb);
}

static uint64_t word_at(size_t index, uint64_t seed)
{
    return seed + index * UINT64_C(0x9e3779b97f4a7c15);
}

static void write_words(uint64_t *words, size_t size, uint64_t seed, size_t stride)
{
    size_t last = (size - 1) / WORD;
    for (size_t i = 0; i < last; i += stride)
        words[i] = word_at(i, seed);
    uint64_t tail = word_at(last, seed);
    memcpy(&words[last], &tail, size - last * WORD);
}

static size_t check_words(const uint64_t *words, size_t size, uint64_t seed, size_t stride)
{
    size_t last = (size - 1) / WORD;
    for (size_t i = 0; i < last; i += stride)
        if (words[i] != word_at(i, seed))
            return i * WORD;
    uint64_t tail = word_at(last, seed);
    return memcmp(&words[last], &tail, size - last * WORD) != 0 ? last * WORD : PATTERN_INTACT;
}

void pattern_fill(void *buffer, size_t size, uint64_t seed)
{
    write_words(buffer, size, seed, 1);
}

size_t pattern_check(const void *buffer, size_t size, uint64_t seed)
{
    return check_words(buffer, size, seed, 1);
}

void pattern_stamp(void *buffer, size_t size, uint64_t seed)
{
    write_words(buffer, size, seed, STAMP_STRIDE);
}

size_t pattern_check_stamps(const void *buffer, size_t size, uint64_t seed)
{
    return check_words(buffer, size, seed, STAMP_STRIDE);
}
