/* Devices and contexts. */
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/integration/fake_cuda/state.h"

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static bool initialised;
/* A context is the address of its GPU's entry, which says whether it exists. */
static bool contexts[GPUS];
static _Thread_local bool *current;
static _Thread_local int capture_mode;

int state_lock(void)
{
    return pthread_mutex_lock(&lock);
}

void state_unlock(const int *unused)
{
    (void)unused;
    pthread_mutex_unlock(&lock);
}

void violation(const char *function, const char *rule)
{
    fprintf(stderr, "fake CUDA: %s needs %s\n", function, rule);
    abort();
}

int flip_ordinal(int number)
{
    REQUIRE(number >= 0 && number < GPUS);
    return getenv("FAKE_CUDA_REVERSED") ? GPUS - 1 - number : number;
}

int current_gpu(void)
{
    REQUIRE(current);
    return (int)(current - contexts);
}

static bool has_trouble(const char *name)
{
    char path[PATH_MAX];
    const char *directory = getenv("FAKE_CUDA_TROUBLES");
    snprintf(path, sizeof path, "%s/%s", directory ? directory : "", name);
    return directory && access(path, F_OK) == 0;
}

int fake_init(unsigned flags)
{
    LOCKED;
    while (has_trouble("hung"))
        usleep(10000);
    if (has_trouble("not-ready"))
        return SYSTEM_NOT_READY;
    initialised = true;
    return flags ? INVALID_VALUE : CUDA_OK;
}

int fake_error_name(int error, const char **name)
{
    *name = error == INVALID_VALUE    ? "CUDA_ERROR_INVALID_VALUE"
            : error == ALREADY_MAPPED ? "CUDA_ERROR_ALREADY_MAPPED"
            : error == INVALID_HANDLE ? "CUDA_ERROR_INVALID_HANDLE"
                                      : NULL;
    return *name ? CUDA_OK : INVALID_VALUE;
}

int fake_device_count(int *count)
{
    LOCKED;
    *count = GPUS;
    return initialised ? CUDA_OK : NOT_INITIALIZED;
}

int fake_device_uuid(uint8_t *uuid, int ordinal)
{
    memset(uuid, 0xa0 + flip_ordinal(ordinal), CUDA_UUID_SIZE);
    return CUDA_OK;
}

int fake_device_attribute(int *value, int attribute, int ordinal)
{
    flip_ordinal(ordinal);
    REQUIRE(attribute == CUDA_DEVICE_HAS_DMABUF || attribute == CUDA_DEVICE_HOST_NUMA_NODE);
    *value = attribute == CUDA_DEVICE_HAS_DMABUF ? 1 : -1;
    return CUDA_OK;
}

int fake_context_retain(void **context, int ordinal)
{
    LOCKED;
    if (has_trouble("full"))
        return CUDA_OUT_OF_MEMORY;
    contexts[flip_ordinal(ordinal)] = true;
    *context = &contexts[flip_ordinal(ordinal)];
    return initialised ? CUDA_OK : NOT_INITIALIZED;
}

int fake_context_set(void *context)
{
    LOCKED;
    current = context;
    REQUIRE(!current || *current);
    return CUDA_OK;
}

int fake_capture_mode_swap(int *mode)
{
    int before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return CUDA_OK;
}
