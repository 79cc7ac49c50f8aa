#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/topology/topology.h"
#include "daemon/base/alloc.h"
#include "daemon/base/log.h"
#include "daemon/memory/guard.h"
#include "daemon/memory/map_helper.h"
#include "daemon/server/server.h"
#include "proto/paths.h"

enum {
    EXIT_USAGE = 2,
    KEEP_GOING = -1,
};

static const char usage[] =
    "Usage: ferryd [OPTION]...\n"
    "Carry this node's NCCL traffic. Runs in the foreground.\n"
    "\n"
    "  --config FILE           read the settings from FILE\n"
    "  --runtime-dir DIR       keep the sockets in DIR (default " DEFAULT_RUNTIME_DIR ")\n"
    "  --state-dir DIR         keep the history in DIR (default " DEFAULT_STATE_DIR ",\n"
    "                          or the directory given to --runtime-dir)\n"
    "  -o SECTION.KEY=VALUE    override a setting; may be repeated\n"
    "  --check-config          check the settings and exit\n"
    "  --loopback              use TCP, listen only on 127.0.0.1, and pick free ports\n"
    "  --help, --version\n";

struct arguments {
    struct settings_source source;
    const char *runtime_dir, *state_dir;
    bool check_only;
};

/* Returns an exit status, or KEEP_GOING. `overrides` has room for argc. */
static int parse_arguments(int argc, char **argv, const char **overrides,
                           struct arguments *arguments)
{
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'},    {"runtime-dir", required_argument, NULL, 'r'},
        {"state-dir", required_argument, NULL, 's'}, {"check-config", no_argument, NULL, 'k'},
        {"loopback", no_argument, NULL, 'l'},        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},         {0},
    };
    *arguments = (struct arguments){.source.overrides = overrides};
    for (int option; (option = getopt_long(argc, argv, "o:h", options, NULL)) != -1;) {
        switch (option) {
        case 'c':
            arguments->source.path = optarg;
            break;
        case 'r':
            arguments->runtime_dir = optarg;
            break;
        case 's':
            arguments->state_dir = optarg;
            break;
        case 'o':
            overrides[arguments->source.override_count++] = optarg;
            break;
        case 'k':
            arguments->check_only = true;
            break;
        case 'l':
            arguments->source.loopback = true;
            break;
        case 'h':
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        case 'v':
            puts("ferryd " FERRY_VERSION);
            return EXIT_SUCCESS;
        default:
            fputs("Try 'ferryd --help'.\n", stderr);
            return EXIT_USAGE;
        }
    }
    if (!arguments->state_dir)
        arguments->state_dir = getenv("STATE_DIRECTORY") ?: arguments->runtime_dir ?: DEFAULT_STATE_DIR;
    arguments->runtime_dir = arguments->runtime_dir ?: DEFAULT_RUNTIME_DIR;
    if (optind < argc)
        log_error("unexpected argument \"%s\"; try 'ferryd --help'", argv[optind]);
    else if (!*arguments->runtime_dir)
        log_error("--runtime-dir is empty");
    else if (!*arguments->state_dir)
        log_error("--state-dir is empty");
    else
        return KEEP_GOING;
    return EXIT_USAGE;
}

static void raise_limit(int resource, rlim_t wanted)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 ||
        (wanted > limit.rlim_max && setrlimit(resource, &(struct rlimit){wanted, wanted}) == 0))
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
}

static bool open_gpus(const struct settings *settings, struct error *why)
{
    return settings->gpu.mode != GPU_MODE_STAGED || gpu_open_all(why) ||
           failed(why, ERROR_SETTINGS, "gpu.mode is staged, but %s; set gpu.mode to auto or off",
                  why->text);
}

static bool serve(struct server_parts parts, struct error *why)
{
    struct settings *settings = parts.settings;
    settings->nics.without_gpus = settings->gpu.mode != GPU_MODE_AUTO;
    for (;;) {
        struct discovery discovery;
        discovery_run(parts.discovery = &discovery, &settings->nics);
        guard_install();
        bool ready =
            open_gpus(settings, why) &&
            runtime_dir_offer_topology(parts.runtime_dir, settings->nics.platform.topology_file,
                                       discovery.topology, why);
        enum server_end end = ready ? server_run(&parts, why) : SERVER_FAILED;
        signal(SIGHUP, SIG_IGN);
        discovery_close(&discovery);
        if (end != SERVER_OUTGROWN)
            return end == SERVER_STOPPED;
    }
}

/* The order matters: what forks comes before threads and fabrics, and what needs privileges before
 * they are dropped. */
/* Before Linux 5.3, a pipe stands in. An exit releases descriptors from the highest down, so this
 * must come before any NIC is opened. */
static int open_own_pidfd(void)
{
    int fds[2] = {(int)syscall(SYS_pidfd_open, getpid(), 0)};
    return fds[0] >= 0 || pipe2(fds, O_CLOEXEC) == 0 ? fds[0] : -1;
}

static bool run(const struct arguments *arguments, struct settings *settings, struct error *why)
{
    static struct gpu_direct gpu_direct;
    struct runtime_dir runtime_dir;
    struct server_parts parts = {.settings = settings,
                                 .source = &arguments->source,
                                 .runtime_dir = &runtime_dir,
                                 .state_dir = arguments->state_dir,
                                 .gpu_direct = &gpu_direct,
                                 .pidfd = open_own_pidfd()};
    log_defer();
    signal(SIGPIPE, SIG_IGN);
    /* Until the loop takes it over; a reload this early has nothing to do. */
    signal(SIGHUP, SIG_IGN);
    raise_limit(RLIMIT_NOFILE, 1 << 20);
    raise_limit(RLIMIT_MEMLOCK, RLIM_INFINITY);
    if (!runtime_dir_open(&runtime_dir, arguments->runtime_dir, settings, why))
        return false;
    topology_remember_marks();
    parts.maps_host_memory = map_helper_start(settings->memory.map_host, &parts.host_memory_why);
    gpu_direct_open(&gpu_direct, settings, &runtime_dir);
    log_start_writer();

    bool ran = serve(parts, why);
    gpu_direct_close(&gpu_direct);
    map_helper_stop();
    runtime_dir_close(&runtime_dir);
    return ran;
}

static int start(const struct arguments *arguments)
{
    static struct settings settings;
    struct error why;
    if (settings_load(&settings, &arguments->source, &why)) {
        log_set_level(settings.log.level);
        if (arguments->check_only ? puts("The settings are valid.") >= 0
                                  : run(arguments, &settings, &why))
            return EXIT_SUCCESS;
    }
    log_fatal("%s", why.text);
    return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    struct arguments arguments;
    const char **overrides = alloc_zeroed((size_t)argc, sizeof *overrides);
    int status = parse_arguments(argc, argv, overrides, &arguments);
    if (status == KEEP_GOING)
        status = start(&arguments);
    free(overrides);
    log_flush();
    return status;
}
