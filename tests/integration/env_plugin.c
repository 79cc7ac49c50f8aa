/* An env plugin for NCCL that never looks at the environment, as a site's may not. */
#include <stddef.h>

static const char *get(const char *name)
{
    (void)name;
    return NULL;
}

__attribute__((visibility("default"))) const struct {
    const char *name;
    void *init, *finalize;
    const char *(*get)(const char *name);
} ncclEnvPlugin_v1 = {.name = "deaf", .get = get};
