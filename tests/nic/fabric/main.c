/* The fabric's process. launch.c starts it, with the options of `emulated-nic run`. It prints its
 * directory once it is ready, and ends with its standard input. */
#include <dlfcn.h>
#include <err.h>
#include <getopt.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "tests/nic/cuda/driver.h"
#include "tests/nic/fabric/engine.h"
#include "tests/nic/fabric/files.h"
#include "tests/nic/fabric/gpu.h"
#include "tests/nic/fabric/machine.h"
#include "tests/nic/fabric/server.h"
#include "tests/nic/fabric/settings.h"
#include "tests/nic/fabric/sysfs.h"
#include "tests/nic/view.h"

enum {
    NODES_MAX = 64,
    SETTINGS_MAX = 64,
    USAGE = 2,
};

static struct {
    bool poll;
    const char *cuda, *machine;
    char *settings[SETTINGS_MAX + 1];
} options;
/* The build's tests/nic. */
static char home[PATH_MAX], driver[PATH_MAX];

static void read_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"nodes", required_argument, NULL, 'n'}, {"set", required_argument, NULL, 's'},
        {"poll", no_argument, NULL, 'p'},        {"cuda", required_argument, NULL, 'c'},
        {"real-sysfs", no_argument, NULL, 'r'},  {0}};
    unsigned setting_count = 0;
    fabric.node_count = 2;
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (option == 'n')
            fabric.node_count = strtoul(optarg, NULL, 10);
        else if (option == 's' && setting_count < SETTINGS_MAX)
            options.settings[setting_count++] = optarg;
        else if (option == 'p')
            options.poll = true;
        else if (option == 'c')
            options.cuda = optarg;
        else if (option == 'r')
            fabric.real_sysfs = true;
        else
            errx(USAGE, "README.md lists the options");
    }
    if (fabric.node_count < 1 || fabric.node_count > NODES_MAX)
        errx(USAGE, "--nodes is from 1 to %d", NODES_MAX);
    if (optind != argc - 1)
        errx(USAGE, "name one machine");
    options.machine = argv[optind];
}

static const char *description(const char *machine)
{
    static char lines[1 << 16];
    if (strchr(machine, '\n'))
        return machine;
    FILE *file = fopen(text("%s/machines/%s.ini", home, machine), "re") ?: fopen(machine, "re");
    if (!file || !fread(lines, 1, sizeof lines - 1, file))
        errx(USAGE, "there is no machine called %s", machine);
    fclose(file);
    return lines;
}

static bool load_driver(struct error *why)
{
    const char *name = !options.cuda || strcmp(options.cuda, "auto") == 0 ? "libcuda.so.1"
                       : strcmp(options.cuda, "fake") == 0 ? text("%s/cuda/" DRIVER_LIBRARY, home)
                                                           : options.cuda;
    struct link_map *loaded;
    return gpu_load(name, why) && ((!dlinfo(dlopen(name, RTLD_NOW), RTLD_DI_LINKMAP, &loaded) &&
                                    realpath(loaded->l_name, driver)) ||
                                   failed(why, ERROR_SYSTEM, "cannot find the file of %s", name));
}

static bool describe_machine(struct error *why)
{
    char address[32], gpu[PATH_MAX];
    if (!fabric.real_sysfs)
        return machine_read(description(options.machine), NULL, why);
    if (!gpu_first_address(address, why))
        return false;
    const char *path = text("/sys/bus/pci/devices/%s", address);
    /* A sandbox may show no PCI tree at all. */
    if (!realpath(path, gpu)) {
        warn("the NICs get a PCI root of their own: %s", path);
        snprintf(gpu, sizeof gpu, "/sys/devices/pci00fe:00/none");
    }
    if (!machine_read(description(options.machine), gpu + strlen("/sys/"), why))
        return false;
    char node[16] = "-1";
    FILE *file = fopen(text("%s/numa_node", gpu), "re");
    if (file && fgets(node, sizeof node, file) && fclose(file) != 0)
        return failed(why, ERROR_SYSTEM, "cannot read the GPU's NUMA node");
    for (unsigned i = 0; i < fabric.function_count; i++)
        fabric.functions[i].socket = (int)strtol(node, NULL, 10);
    return true;
}

static bool apply_settings(struct error *why)
{
    for (char **each = options.settings; *each; each++) {
        char *setting = *each;
        const char *target = setting[strcspn(setting, ",=")] == ',' ? strsep(&setting, ",") : "*";
        if (!settings_apply_all(target, setting, why))
            return false;
    }
    return true;
}

static void put_library(const char *folder, const char *name)
{
    put_copy("lib", text("%s.1", name), text("%s/%s/%s.1", home, folder, name));
    put_link("lib", name, text("lib/%s.1", name));
}

/* They are copies, since a program of another user may not be able to reach the build. */
static void put_libraries(void)
{
    bool data_direct = false;
    put_library("verbs", "libibverbs.so");
    put_library("verbs", "libefa.so");
    EACH_NIC (nic)
        data_direct |= *nic->data_direct_path != '\0';
    if (data_direct)
        put_library("verbs", "libmlx5.so");
    if (!options.cuda)
        return;
    put_library("cuda", "libcuda.so");
    if (strcmp(options.cuda, "fake") == 0)
        put_copy("lib", DRIVER_LIBRARY, driver);
    else if (symlink(driver, "lib/" DRIVER_LIBRARY) != 0)
        err(EXIT_FAILURE, "cannot link the CUDA driver");
}

static void remove_directory(void)
{
    remove_tree(fabric.directory);
}

/* A node is thousands of files, which a disk takes a while over. */
static const char *scratch_space(void)
{
    struct statvfs memory;
    bool serves = statvfs("/dev/shm", &memory) == 0 && !(memory.f_flag & (ST_NOEXEC | ST_RDONLY)) &&
                  memory.f_bavail * memory.f_frsize > 1 << 30;
    return serves ? "/dev/shm" : "/tmp";
}

static void settle_in(void)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    setpriority(PRIO_PROCESS, 0, -10);
    signal(SIGPIPE, SIG_IGN);
    umask(022);
    snprintf(fabric.directory, sizeof fabric.directory, "%s/emulated-nic-XXXXXX", scratch_space());
    if (!mkdtemp(fabric.directory) || chmod(fabric.directory, 0755) || chdir(fabric.directory))
        err(EXIT_FAILURE, "cannot make %s", fabric.directory);
    atexit(remove_directory);
    put_directory(".", VIEW_WORKSHOP);
    if (fabric.real_sysfs)
        put_file(".", VIEW_KEEPS_REAL_SYSFS, "%s", "");
}

int main(int argc, char **argv)
{
    struct error why;
    read_options(argc, argv);
    if (!realpath("/proc/self/exe", home))
        err(EXIT_FAILURE, "cannot find this program");
    *strrchr(home, '/') = '\0';
    if (((options.cuda || fabric.real_sysfs) && !load_driver(&why)) || !describe_machine(&why) ||
        !apply_settings(&why))
        errx(USAGE, "%s", why.text);

    settle_in();
    put_libraries();
    sysfs_create();
    int listener = message_socket(fabric.directory, true);
    if (listener < 0)
        err(EXIT_FAILURE, "cannot listen");
    fabric.generation = 1;
    engines_start(options.poll);
    puts(fabric.directory);
    fclose(stdout);
    server_run(listener);
    remove_directory();
    /* The engines are still running, and the GPU's memory is still imported. */
    _exit(EXIT_SUCCESS);
}
