#include "client/nccl/variables.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

/* Versions 1 and 2 differ only in the arguments of `init`. */
struct env_plugin {
    const char *name;
    void *init, *finalize;
    const char *(*get)(const char *name);
};

/* By NCCL's rules for its name. */
static void *find_loaded_library(void)
{
    const char *name = getenv("NCCL_ENV_PLUGIN");
    char file[PATH_MAX];
    if (!name || !*name)
        return dlopen("libnccl-env.so", RTLD_NOW | RTLD_NOLOAD);
    if (strncasecmp(name, "STATIC_PLUGIN", strlen(name)) == 0)
        return dlopen(NULL, RTLD_NOW);
    snprintf(file, sizeof file, "libnccl-env-%s.so", name);
    void *library = dlopen(name, RTLD_NOW | RTLD_NOLOAD);
    return library ? library : dlopen(file, RTLD_NOW | RTLD_NOLOAD);
}

const char *nccl_variable(const char *name)
{
    const struct env_plugin *plugin = NULL;
    void *library = find_loaded_library();
    if (library && !(plugin = dlsym(library, "ncclEnvPlugin_v2")))
        plugin = dlsym(library, "ncclEnvPlugin_v1");
    const char *value = plugin ? plugin->get(name) : getenv(name);
    if (library)
        dlclose(library);
    return value ? value : "";
}

bool nccl_variable_equals(const char *name, int number)
{
    const char *text = nccl_variable(name);
    char *end;
    return strtod(text, &end) == number && end != text;
}

/* setenv would free the list under threads that are reading it, so that is replaced instead. */
void nccl_variable_put(const char *assignment)
{
    size_t count = 0, kept = 0, name_length = strcspn(assignment, "=") + 1;
    char **before = environ;
    while (before && before[count])
        count++;
    /* A thread may stay on a list for any time, so all are kept, each after the end of the next. */
    static char **volatile newest;
    char **list = calloc(count + 3, sizeof *list);
    if (!list)
        return;
    list[count + 2] = (char *)newest;
    newest = list;
    for (size_t i = 0; i < count; i++)
        if (strncmp(before[i], assignment, name_length) != 0)
            list[kept++] = before[i];
    list[kept] = (char *)assignment;
    __atomic_store_n(&environ, list, __ATOMIC_RELEASE);
}
