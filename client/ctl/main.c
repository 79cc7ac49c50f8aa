#include <errno.h>
#include <getopt.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>

#include "client/ctl/output.h"
#include "client/ctl/usage.h"
#include "common/clock.h"
#include "common/duration.h"
#include "common/topology/address.h"
#include "proto/paths.h"

struct parser {
    struct invocation call;
    char name[64];
    const struct command *command;
    unsigned given, argument_count;
    bool help;
};

#define usage_error(...) \
    (complain("%s; see ferryctl --help", words(__VA_ARGS__).text), exit(EXIT_USAGE))

static uint64_t parse_timeout(const char *text)
{
    uint64_t time;
    if (seconds_parse(text, &time) && time > 0)
        return time < MILLISECOND ? 1 : time / MILLISECOND;
    usage_error("--timeout takes a time above 0, such as 30, 500ms or 2min, not \"%s\"", text);
}

/* What a format leaves out is today's date, or else midnight. */
static bool parse_local_time(const char *text, time_t *seconds)
{
    static const char *const formats[] = {"%F %T", "%FT%T", "%F %R", "%FT%R", "%F", "%T", "%R"};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
        struct tm local;
        *seconds = time(NULL);
        localtime_r(seconds, &local);
        local.tm_hour = local.tm_min = local.tm_sec = 0;
        local.tm_isdst = -1;
        const char *rest = strptime(text, formats[i], &local);
        if (rest && !*rest)
            return (*seconds = mktime(&local)) >= 0;
    }
    return false;
}

/* Never 0, which stands for no filter. */
static uint64_t parse_since(const char *text)
{
    uint64_t span, now = clock_read(CLOCK_REALTIME);
    time_t seconds;
    if (duration_parse(text + (*text == '-'), &span))
        return (span < now ? (now - span) / MILLISECOND : 0) ?: 1;
    if (parse_local_time(text, &seconds))
        return (uint64_t)seconds * 1000 ?: 1;
    usage_error("--since takes a span such as 90min or 24h, or a time such as 14:30 or "
                "2025-03-01 14:30, not \"%s\"",
                text);
}

static double parse_rate(const char *text)
{
    char *end;
    double rate = strtod(text, &end);
    if (*end || !(rate > 0 && rate < 1e6))
        usage_error("--min-gbps takes a number above 0, such as 180 or 0.5, not \"%s\"", text);
    return rate;
}

static void take_option(struct parser *parser, int option)
{
    struct invocation *call = &parser->call;
    parser->given |= (unsigned)option;
    if ((option == OPTION_RUNTIME_DIR || option == OPTION_SYSFS) && !*optarg)
        usage_error("a directory's name cannot be empty");
    if (option & (OPTION_JOB | OPTION_PEER | OPTION_NIC) && !*optarg)
        usage_error("a filter cannot be empty");
    call->job = option == OPTION_JOB ? optarg : call->job;
    call->peer = option == OPTION_PEER ? optarg : call->peer;
    call->nic = option == OPTION_NIC ? optarg : call->nic;
    call->reason = option == OPTION_REASON ? optarg : call->reason;
    call->node_only |= option == OPTION_NODE;
    if (option == OPTION_SINCE)
        call->since_unix_ms = parse_since(optarg);
    if (option == OPTION_MIN_GBPS)
        call->min_gbps = parse_rate(optarg);
    call->all_pairs |= option == OPTION_ALL_PAIRS;
    call->json |= option == OPTION_JSON;
    call->follow |= option == OPTION_FOLLOW;
    if (option == OPTION_RUNTIME_DIR)
        call->runtime_dir = optarg;
    if (option == OPTION_SYSFS)
        call->sysfs = optarg;
    if (option == OPTION_TIMEOUT)
        call->timeout_ms = parse_timeout(optarg);
    if (option == OPTION_SUBNET && !subnet_parse(optarg, &call->subnet))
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
    for (const struct command *each = commands; each->name; each++)
        if (strcmp(each->name, parser->name) == 0)
            parser->command = each;
    if (!parser->command && strcmp(parser->name, "explain") != 0)
        usage_error("there is no command \"%s\"", parser->name);
}

static void parse(struct parser *parser, int argc, char **argv)
{
    struct option options[OPTION_COUNT + 1] = {0};
    for (size_t i = 0; i < OPTION_COUNT; i++) {
        const struct command_option *each = &command_options[i];
        options[i] = (struct option){each->name, each->value ? required_argument : no_argument,
                                     NULL, each->bit};
    }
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
        if (option == 'V' || option == OPTION_VERSION) {
            puts("ferryctl " FERRY_VERSION);
            exit(EXIT_SUCCESS);
        }
        if (option == 'h' || option == OPTION_HELP)
            parser->help = true;
        else if (option == 1)
            take_word(parser, optarg);
        else
            take_option(parser, option == 'f' ? OPTION_FOLLOW : option);
    }
    while (optind < argc)
        take_word(parser, argv[optind++]);
}

static void check_usage(const struct parser *parser)
{
    const struct command *command = parser->command;
    if (!command)
        usage_error("%s", parser->name[0] ? "explain what: gid or gdr?" : "name a command");
    for (size_t i = 0; i < OPTION_COUNT; i++)
        if (parser->given & command_options[i].bit && !command_takes(command, &command_options[i]))
            usage_error("%s does not take --%s", command->name, command_options[i].name);
    if (command->takes != NO_ARGUMENT && command->takes != OPTIONAL_ARGUMENT &&
        !parser->argument_count)
        usage_error("%s needs %s", command->name, command->usage);
    unsigned most = command->takes != NO_ARGUMENT;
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
