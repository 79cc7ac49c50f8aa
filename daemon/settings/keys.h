/* The table of settings. Constant. After a change, run scripts/generate, which writes ferryd.conf,
 * its man page and the table in docs/settings.md from it. */
#pragma once

#include "daemon/settings/settings.h"

enum value_type {
    VALUE_COUNT,         /* unsigned */
    VALUE_SIZE,          /* uint64_t */
    VALUE_DURATION,      /* uint64_t; needs a unit */
    VALUE_SECONDS,       /* uint64_t; a bare number is seconds */
    VALUE_SWITCH,        /* bool */
    VALUE_CHOICE,        /* an int or an enum */
    VALUE_ADDRESS,       /* struct ip_address */
    VALUE_LISTENER,      /* struct socket_address; the range is the port's */
    VALUE_SUBNET,        /* struct subnet */
    VALUE_PORT_RANGE,    /* struct port_range */
    VALUE_NICS,          /* struct name_list */
    VALUE_SUBNETS,       /* struct subnet_list */
    VALUE_CORES,         /* cpu_set_t */
    VALUE_WEIGHTS,       /* struct share_list; the range is each weight's */
    VALUE_RATES,         /* struct share_list; the range is each rate's */
    VALUE_MEMBERS,       /* struct member_list */
    VALUE_JOB_VARIABLES, /* unsigned */
    VALUE_TEXT,          /* char[] */
    VALUE_VARIABLES,     /* char[]: NAME=VALUE words */
};

/* Arrays of these end with a NULL word. */
struct choice {
    const char *word;
    int value;
    /* Another spelling, which messages leave out. */
    bool alias;
};

struct key {
    const char *section, *name;
    /* Where it lies in struct settings. */
    size_t offset, size;
    enum value_type type;
    bool reloadable;
    /* The default and the range, written as in the file. */
    const char *preset, *min, *max;
    /* If not 0, what the value must be a multiple of. */
    unsigned step;
    /* What a VALUE_CHOICE may be. For other types, words such as "auto" that zero the field. */
    const struct choice *words;
    /* For the manuals, which add the default, the range and whether it is reloadable. */
    const char *meaning;
};

extern const struct key settings_keys[KEY_COUNT];

/* `name` may be SECTION.KEY, in which case `section` is ignored. NULL comes with the nearest right
 * spelling in `why`. */
const struct key *key_find(const char *section, const char *name, struct error *why);
