#include <errno.h>
#include <getopt.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>

#include "client/ctl/command.h"
#include "client/ctl/output.h"
#include "common/clock.h"
#include "common/duration.h"
#include "daemon/topology/address.h"
#include "proto/paths.h"

/* Bits above any character that getopt returns. */
enum option_bit {
    JSON = 1 << 8,
    RUNTIME_DIR = 1 << 9,
    TIMEOUT = 1 << 10,
    FOLLOW = 1 << 11,
    SYSFS = 1 << 12,
    SUBNET = 1 << 13,
    EVERYWHERE = JSON | RUNTIME_DIR | TIMEOUT,
};

static const struct option options[] = {
    {"json", no_argument, NULL, JSON},
    {"runtime-dir", required_argument, NULL, RUNTIME_DIR},
    {"timeout", required_argument, NULL, TIMEOUT},
    {"follow", no_argument, NULL, FOLLOW},
    {"sysfs", required_argument, NULL, SYSFS},
    {"subnet", required_argument, NULL, SUBNET},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

static const struct command {
    const char *name, *usage, *summary;
    command_function *run;
    unsigned options;
    enum {
        NO_ARGUMENT,
        ONE_ARGUMENT,
        COMMAND_LINE
    } takes;
} commands[] = {
    {"status", "", "Whether the daemon is healthy", command_status, 0, NO_ARGUMENT},
    {"nics", "", "Each NIC, and why it is not used", command_nics, 0, NO_ARGUMENT},
    {"jobs", "", "Running and recently ended jobs", command_jobs, 0, NO_ARGUMENT},
    {"conns", "", "For each peer, what transfers wait for", command_conns, 0, NO_ARGUMENT},
    {"stats", "", "Totals since the daemon started", command_stats, 0, NO_ARGUMENT},
    {"events", "[--follow]", "Flaps, failovers and errors", command_events, FOLLOW, NO_ARGUMENT},
    {"top", "", "Live throughput by NIC and job", command_top, 0, NO_ARGUMENT},
    {"metrics", "", "Metrics in Prometheus's format", command_metrics, 0, NO_ARGUMENT},
    {"doctor", "[--sysfs DIR]", "Find what is wrong, and the remedy", command_doctor, SYSFS,
     NO_ARGUMENT},
    {"explain gid", "[--sysfs DIR]", "Which GID each port takes, and why", command_explain_gid,
     SYSFS | SUBNET, NO_ARGUMENT},
    {"explain gdr", "[--sysfs DIR]", "Whether each GPU and NIC use GPUDirect, and why",
     command_explain_gdr, SYSFS, NO_ARGUMENT},
    {"snapshot", "DIR", "Save what --sysfs reads, for a bug report", command_snapshot, SYSFS,
     ONE_ARGUMENT},
    {"env", "", "Print the environment that a job needs", command_env, 0, NO_ARGUMENT},
    {"run", "-- COMMAND...", "Run a job, and say what Ferry carried for it", command_run, 0,
     COMMAND_LINE},
    {"ping", "HOST[:PORT]", "Check each rail to another node", command_ping, 0, ONE_ARGUMENT},
    {"drain", "[--timeout SECONDS]", "Refuse new jobs and wait for running ones", command_drain, 0,
     NO_ARGUMENT},
    {"undrain", "", "Accept jobs again", command_undrain, 0, NO_ARGUMENT},
};

enum {
    COMMAND_COUNT = sizeof commands / sizeof *commands
};

struct parser {
    struct invocation call;
    char name[64];
    const struct command *command;
    unsigned given, argument_count;
    bool help;
};

static void print_help(const struct command *only)
{
    if (only) {
        printf("Usage: ferryctl %s %s\n%s.\n", only->name, only->usage, only->summary);
    } else {
        puts("Usage: ferryctl COMMAND [OPTION]...\n\nCommands:");
        for (const struct command *each = commands; each < commands + COMMAND_COUNT; each++)
            printf("  %-32s %s\n", words("%s %s", each->name, each->usage).text, each->summary);
    }
    puts("\nOptions:\n"
         "  --json                           Print JSON\n"
         "  --runtime-dir DIR                Where the daemon's sockets are (FERRY_RUNTIME_DIR,\n"
         "                                   or " DEFAULT_RUNTIME_DIR ")\n"
         "  --timeout SECONDS                How long to wait\n"
         "  --help, --version");
    if (!only || only->options & FOLLOW)
        puts("  --follow                         Keep printing events as they come");
    if (!only || only->options & SYSFS)
        puts("  --sysfs DIR                      Read a snapshot or a copy of /sys instead");
    if (!only || only->options & SUBNET)
        puts("  --subnet ADDRESS/BITS            Choose the GID as nics.gid_subnet would");
    puts("\nExit status: 0 for success, 1 for a failure or finding, 2 for wrong usage.");
}

#define usage_error(...) \
    (complain("%s; see ferryctl --help", words(__VA_ARGS__).text), exit(EXIT_USAGE))

static uint64_t parse_timeout(const char *text)
{
    uint64_t time;
    if (seconds_parse(text, &time) && time > 0)
        return time < MILLISECOND ? 1 : time / MILLISECOND;
    usage_error("--timeout takes a time above 0, such as 30, 500ms or 2min, not \"%s\"", text);
}

static void take_option(struct parser *parser, int option)
{
    struct invocation *call = &parser->call;
    parser->given |= (unsigned)option;
    if ((option == RUNTIME_DIR || option == SYSFS) && !*optarg)
        usage_error("a directory's name cannot be empty");
    call->json |= option == JSON;
    call->follow |= option == FOLLOW;
    if (option == RUNTIME_DIR)
        call->runtime_dir = optarg;
    if (option == SYSFS)
        call->sysfs = optarg;
    if (option == TIMEOUT)
        call->timeout_ms = parse_timeout(optarg);
    if (option == SUBNET && !subnet_parse(optarg, &call->subnet))
        usage_error("--subnet takes ADDRESS/BITS, such as 10.1.0.0/16, not \"%s\"", optarg);
}

/* A command's name may be two words. */
static void take_word(struct parser *parser, char *word)
{
    if (parser->command) {
        parser->call.arguments[parser->argument_count++] = word;
        return;
    }
    if (!parser->name[0] && strcmp(word, "help") == 0) {
        parser->help = true;
        return;
    }
    size_t length = strlen(parser->name);
    snprintf(parser->name + length, sizeof parser->name - length, length ? " %s" : "%s", word);
    for (const struct command *each = commands; each < commands + COMMAND_COUNT; each++)
        if (strcmp(each->name, parser->name) == 0)
            parser->command = each;
    if (!parser->command && strcmp(parser->name, "explain") != 0)
        usage_error("there is no command \"%s\"", parser->name);
}

static void parse(struct parser *parser, int argc, char **argv)
{
    /* Options after the start of a job's command line are the job's. */
    while (!(parser->argument_count && parser->command->takes == COMMAND_LINE)) {
        const char *next = argv[optind];
        int option = getopt_long(argc, argv, "-:hVf", options, NULL);
        if (option == -1)
            break;
        if (option == '?')
            usage_error("there is no option %s", next);
        if (option == ':')
            usage_error("%s needs a value", next);
        if (option == 'V') {
            puts("ferryctl " FERRY_VERSION);
            exit(EXIT_SUCCESS);
        }
        if (option == 'h')
            parser->help = true;
        else if (option == 1)
            take_word(parser, optarg);
        else
            take_option(parser, option == 'f' ? FOLLOW : option);
    }
    while (optind < argc)
        take_word(parser, argv[optind++]);
}

static void check_usage(const struct parser *parser)
{
    const struct command *command = parser->command;
    if (!command)
        usage_error("%s", parser->name[0] ? "explain what: gid or gdr?" : "name a command");
    for (const struct option *option = options; option->name; option++)
        if (option->val >= JSON && parser->given & option->val & ~(command->options | EVERYWHERE))
            usage_error("%s does not take --%s", command->name, option->name);
    if (command->takes != NO_ARGUMENT && !parser->argument_count)
        usage_error("%s needs %s", command->name, command->usage);
    unsigned most = command->takes == ONE_ARGUMENT;
    if (command->takes != COMMAND_LINE && parser->argument_count > most)
        usage_error("%s does not take \"%s\"", command->name, parser->call.arguments[most]);
}

int main(int argc, char **argv)
{
    static struct parser parser;
    int status = EXIT_SUCCESS;
    setlocale(LC_CTYPE, "");
    parser.call.runtime_dir = runtime_dir_from_environment();
    parser.call.arguments = must(calloc((size_t)argc + 1, sizeof(char *)));
    parse(&parser, argc, argv);
    if (parser.help) {
        print_help(parser.command);
    } else {
        check_usage(&parser);
        status = parser.command->run(&parser.call);
    }
    if (fflush(stdout) != 0 || ferror(stdout))
        return fail("cannot write the output: %s", strerror(errno));
    return status;
}
