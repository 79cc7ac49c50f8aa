/* ferryctl's commands and options. Constant. --help prints these tables, and scripts/generate
 * writes the man page, the completion and docs/ferryctl.md from them. */
#pragma once

#include "client/ctl/command.h"

/* Bits above any character that getopt returns. */
enum option_bit {
    OPTION_JSON = 1 << 8,
    OPTION_RUNTIME_DIR = 1 << 9,
    OPTION_TIMEOUT = 1 << 10,
    OPTION_FOLLOW = 1 << 11,
    OPTION_SYSFS = 1 << 12,
    OPTION_SUBNET = 1 << 13,
    OPTION_HELP = 1 << 14,
    OPTION_VERSION = 1 << 15,
    OPTION_JOB = 1 << 16,
    OPTION_SINCE = 1 << 17,
    OPTION_PEER = 1 << 18,
    OPTION_NIC = 1 << 19,
    OPTION_ALL_PAIRS = 1 << 20,
    OPTION_MIN_GBPS = 1 << 21,
    OPTION_REASON = 1 << 22,
    OPTION_NODE = 1 << 23,
    OPTIONS_OF_HISTORY = OPTION_JOB | OPTION_SINCE,
    OPTIONS_EVERYWHERE =
        OPTION_JSON | OPTION_RUNTIME_DIR | OPTION_TIMEOUT | OPTION_HELP | OPTION_VERSION,
};

/* In both tables `summary` is for --help, and `details` follows it in the manuals, where
 * backquotes mark literal text. */
struct command_option {
    enum option_bit bit;
    /* `value` names its argument, if it has one. */
    const char *name, *value, *summary, *details;
};

enum arguments {
    NO_ARGUMENT,
    ONE_ARGUMENT,
    OPTIONAL_ARGUMENT,
    COMMAND_LINE
};

enum access {
    EITHER_SOCKET,
    ADMIN_ONLY,
    NO_DAEMON
};

struct command {
    const char *name, *usage;
    command_function *run;
    const char *summary, *details;
    /* Those beyond OPTIONS_EVERYWHERE. */
    unsigned options;
    enum arguments takes;
    enum access needs;
};

enum {
    OPTION_COUNT = 16
};

extern const struct command_option command_options[OPTION_COUNT];
/* Ends with a NULL name. */
extern const struct command commands[];

bool command_takes(const struct command *command, const struct command_option *option);
/* For one command, or for all if it is NULL. */
void print_help(const struct command *only);
