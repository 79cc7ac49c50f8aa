/* Keeps a few freed objects of one size, to spare the data path a trip to malloc. One thread,
 * though an object may be given to another thread's pool. A zeroed pool is empty. */
#pragma once

#include <stdlib.h>

#include "daemon/base/alloc.h"

#ifdef __SANITIZE_ADDRESS__
#define POOL_KEEPS 0
#else
#define POOL_KEEPS 512
#endif

struct pool {
    void *first;
    int count;
};

/* The object's contents are undefined. */
static inline void *pool_take(struct pool *pool, size_t size)
{
    void *object = pool->first;
    if (!object)
        return alloc_zeroed(1, size);
    pool->first = *(void **)object;
    pool->count--;
    return object;
}

static inline void pool_give(struct pool *pool, void *object)
{
    if (pool->count >= POOL_KEEPS) {
        free(object);
        return;
    }
    *(void **)object = pool->first;
    pool->first = object;
    pool->count++;
}

static inline void pool_clear(struct pool *pool)
{
    while (pool->first)
        free(pool_take(pool, 0));
}
