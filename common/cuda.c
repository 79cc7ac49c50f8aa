#include "common/cuda.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static struct cuda driver;
static char load_error[256];

static void *find(void *library, const char *symbol)
{
    void *address = dlsym(library, symbol);
    if (!address)
        snprintf(load_error, sizeof load_error, "the CUDA driver is too old: it lacks %s", symbol);
    return address;
}

static void load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(load_error, sizeof load_error, "there is no CUDA driver (%s)", dlerror());
        return;
    }
#define RESOLVE(name, symbol, ...) driver.name = (__typeof__(driver.name))find(library, symbol);
    CUDA_CALLS(RESOLVE)
#undef RESOLVE
}

const struct cuda *cuda_load(const char **why)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    *why = load_error;
    return *load_error ? NULL : &driver;
}

const char *cuda_error_name(int error)
{
    const char *name = NULL;
    return driver.error_name(error, &name) == CUDA_OK && name ? name : "an unknown CUDA error";
}
