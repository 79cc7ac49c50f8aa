#include "client/ctl/plugin.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/topology/sysfs.h"

enum {
    OLDEST_ABI = 6,
    NEWEST_ABI = 12,
    LOAD_SECONDS = 10,
};

static void load(const char *file, struct plugin_probe *probe)
{
    struct link_map *map;
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        probe->error = words("%s", dlerror());
        return;
    }
    if (dlinfo(library, RTLD_DI_LINKMAP, &map) == 0)
        snprintf(probe->path, sizeof probe->path, "%s", map->l_name);
    for (int abi = NEWEST_ABI; abi >= OLDEST_ABI && !probe->network[0]; abi--) {
        /* In every version the table starts with the network's name. */
        const char *const *table = dlsym(library, words("ncclNetPlugin_v%d", abi).text);
        if (table && *table)
            snprintf(probe->network, sizeof probe->network, "%s", *table);
    }
    probe->loads = true;
}

struct plugin_probe plugin_probe(const char *file)
{
    struct plugin_probe *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    shared = must(shared == MAP_FAILED ? NULL : shared);
    shared->error = words("%s crashed or hung while it was being loaded", file);
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        dup2(STDERR_FILENO, STDOUT_FILENO);
        alarm(LOAD_SECONDS);
        load(file, shared);
        _exit(EXIT_SUCCESS);
    }
    if (child < 0)
        shared->error = words("cannot start a process to load %s: %s", file, strerror(errno));
    else
        waitpid(child, NULL, 0);
    struct plugin_probe probe = *shared;
    munmap(shared, sizeof *shared);
    return probe;
}

bool plugin_find_own(char directory[PATH_MAX])
{
    char here[PATH_MAX] = "", built[PATH_MAX], moved[PATH_MAX];
    if (realpath("/proc/self/exe", here))
        *basename(here) = '\0';
    /* A build tree, an installed tree wherever it now is, and the configured place. */
    const char *candidates[] = {sysfs_path(built, "%s../nccl", here),
                                sysfs_path(moved, "%s../" LIBDIR, here), PREFIXED_LIBDIR};
    for (size_t i = 0; i < sizeof candidates / sizeof *candidates; i++)
        if (sysfs_exists(candidates[i], PLUGIN_FILE) && realpath(candidates[i], directory))
            return true;
    return false;
}
