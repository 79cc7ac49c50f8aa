#include "client/bench/options.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/bench/cpu_time.h"
#include "client/bench/watchdog.h"
#include "client/nccl/abi.h"

#define DEFAULT_SIZES "8,64,512,4K,32K,256K,1M,4M"

static const char help[] =
    "Usage: ferry-bench [OPTION]...\n"
    "Measures an NCCL net plugin with checked data. Needs no GPU.\n"
    "\n"
    "What to run:\n"
    "  -t, --tests LIST          latency,bandwidth (the default), put, registration, idle\n"
    "  -s, --sizes LIST          message sizes (" DEFAULT_SIZES ")\n"
    "      --seconds S           timed length of each test at each size (0.3)\n"
    "  -w, --window N            messages in flight on each bandwidth connection (8)\n"
    "  -c, --connections N       connections that the bandwidth test uses at once (1)\n"
    "      --idle-connections N  also hold N unused connections, and time their set-up\n"
    "      --check-all           check every byte during the timing too\n"
    "      --unchecked           check only lengths, for a NIC that moves no bytes\n"
    "      --private-memory      use private instead of shared anonymous memory\n"
    "\n"
    "Where (by default one thread drives both ends):\n"
    "      --fork                in two processes\n"
    "      --second-runtime-dir DIR\n"
    "                            in two processes, the second with this FERRY_RUNTIME_DIR\n"
    "      --listen HOST:PORT    serve one run for another machine\n"
    "      --connect HOST:PORT   run against a machine that listens\n"
    "\n"
    "On this side:\n"
    "  -p, --plugin PATH         the plugin (Ferry's)\n"
    "      --abi N               its ABI version, 6 to 12 (the newest that it has)\n"
    "  -d, --device N            its device (0)\n"
    "      --watch PID           report this process's CPU time too; may be repeated\n"
    "      --timeout S           fail after this long without progress (60)\n"
    "      --json                print JSON instead of a table\n"
    "  -h, --help, --version\n";

enum {
    OPTION_SECONDS = 256,
    OPTION_IDLE_CONNECTIONS,
    OPTION_CHECK_ALL,
    OPTION_UNCHECKED,
    OPTION_PRIVATE_MEMORY,
    OPTION_FORK,
    OPTION_SECOND_RUNTIME_DIR,
    OPTION_LISTEN,
    OPTION_CONNECT,
    OPTION_ABI,
    OPTION_WATCH,
    OPTION_TIMEOUT,
    OPTION_JSON,
    OPTION_VERSION,
};

static const struct option long_options[] = {
    {"tests", required_argument, NULL, 't'},
    {"sizes", required_argument, NULL, 's'},
    {"seconds", required_argument, NULL, OPTION_SECONDS},
    {"window", required_argument, NULL, 'w'},
    {"connections", required_argument, NULL, 'c'},
    {"idle-connections", required_argument, NULL, OPTION_IDLE_CONNECTIONS},
    {"check-all", no_argument, NULL, OPTION_CHECK_ALL},
    {"unchecked", no_argument, NULL, OPTION_UNCHECKED},
    {"private-memory", no_argument, NULL, OPTION_PRIVATE_MEMORY},
    {"fork", no_argument, NULL, OPTION_FORK},
    {"second-runtime-dir", required_argument, NULL, OPTION_SECOND_RUNTIME_DIR},
    {"listen", required_argument, NULL, OPTION_LISTEN},
    {"connect", required_argument, NULL, OPTION_CONNECT},
    {"plugin", required_argument, NULL, 'p'},
    {"abi", required_argument, NULL, OPTION_ABI},
    {"device", required_argument, NULL, 'd'},
    {"watch", required_argument, NULL, OPTION_WATCH},
    {"timeout", required_argument, NULL, OPTION_TIMEOUT},
    {"json", no_argument, NULL, OPTION_JSON},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, OPTION_VERSION},
    {0},
};

static enum test test_named(const char *name)
{
    if (!strcmp(name, "latency"))
        return TEST_LATENCY;
    if (!strcmp(name, "bandwidth"))
        return TEST_BANDWIDTH;
    if (!strcmp(name, "put"))
        return TEST_PUT;
    if (!strcmp(name, "registration"))
        return TEST_REGISTRATION;
    if (!strcmp(name, "idle"))
        return TEST_IDLE;
    usage_error("--tests takes latency, bandwidth, put, registration and idle, not '%s'", name);
}

static uint32_t parse_tests(char *list)
{
    uint32_t tests = 0;
    while (list)
        tests |= test_named(strsep(&list, ","));
    return tests;
}

/* Returns false if the option is not part of the plan. */
static bool take_plan_option(struct plan *plan, int option, char *value)
{
    switch (option) {
    case 't':
        plan->tests = parse_tests(value);
        return true;
    case 's':
        plan->sizes = parse_sizes("--sizes", value);
        return true;
    case OPTION_SECONDS:
        plan->duration_ns = parse_seconds("--seconds", value);
        return true;
    case 'w':
        plan->window = parse_number("--window", value, 1, NET_REQUESTS_MAX);
        return true;
    case 'c':
        plan->connections = parse_number("--connections", value, 1, CONNECTIONS_MAX);
        return true;
    case OPTION_IDLE_CONNECTIONS:
        plan->idle_connections = parse_number("--idle-connections", value, 0, IDLE_CONNECTIONS_MAX);
        return true;
    case OPTION_CHECK_ALL:
        plan->checks = CHECK_ALL;
        return true;
    case OPTION_UNCHECKED:
        plan->checks = CHECK_ONLY_LENGTHS;
        return true;
    case OPTION_PRIVATE_MEMORY:
        plan->private_memory = true;
        return true;
    default:
        return false;
    }
}

static void set_mode(struct options *options, enum mode mode, const char *address)
{
    if (options->mode != MODE_THREAD && options->mode != mode)
        usage_error("choose one of --fork, --listen and --connect");
    options->mode = mode;
    options->address = address;
}

static void take_local_option(struct options *options, int option, const char *value)
{
    switch (option) {
    case OPTION_SECOND_RUNTIME_DIR:
        options->second_runtime_dir = value;
        __attribute__((fallthrough));
    case OPTION_FORK:
        set_mode(options, MODE_FORK, NULL);
        break;
    case OPTION_LISTEN:
        set_mode(options, MODE_LISTEN, value);
        break;
    case OPTION_CONNECT:
        set_mode(options, MODE_CONNECT, value);
        break;
    case 'p':
        options->plugin = value;
        break;
    case OPTION_ABI:
        options->abi = (int)parse_number("--abi", value, NET_VERSION_OLDEST, NET_VERSION_NEWEST);
        break;
    case 'd':
        options->device = (int)parse_number("--device", value, 0, INT_MAX);
        break;
    case OPTION_WATCH:
        cpu_watch_add(&options->watch, value);
        break;
    case OPTION_TIMEOUT:
        options->timeout_ns = parse_seconds("--timeout", value);
        break;
    case OPTION_JSON:
        options->json = true;
        break;
    case 'h':
        fputs(help, stdout);
        exit(EXIT_SUCCESS);
    case OPTION_VERSION:
        puts("ferry-bench " FERRY_VERSION);
        exit(EXIT_SUCCESS);
    default:
        usage_error("wrong usage");
    }
}

void options_parse(struct options *options, int argc, char **argv)
{
    *options = (struct options){
        .plan.sizes = parse_sizes("--sizes", DEFAULT_SIZES),
        .plan.duration_ns = 300 * MILLISECOND,
        .plan.tests = TEST_LATENCY | TEST_BANDWIDTH,
        .plan.window = 8,
        .plan.connections = 1,
        .timeout_ns = 60 * SECOND,
    };
    bool planned = false;
    for (int option;
         (option = getopt_long(argc, argv, "t:s:w:c:p:d:h", long_options, NULL)) >= 0;) {
        if (take_plan_option(&options->plan, option, optarg))
            planned = true;
        else
            take_local_option(options, option, optarg);
    }
    if (optind < argc)
        usage_error("unexpected argument '%s'", argv[optind]);
    if (options->mode == MODE_LISTEN && (planned || options->json))
        usage_error("the side that connects chooses what to run, and prints the results");
}

bool plan_is_valid(const struct plan *plan)
{
    if (plan->sizes.count > SIZES_MAX)
        return false;
    for (unsigned i = 0; i < plan->sizes.count; i++)
        if (!plan->sizes.bytes[i] || plan->sizes.bytes[i] > NET_MESSAGE_MAX)
            return false;
    return plan->window && plan->window <= NET_REQUESTS_MAX && plan->connections &&
           plan->connections <= CONNECTIONS_MAX && plan->idle_connections <= IDLE_CONNECTIONS_MAX;
}
