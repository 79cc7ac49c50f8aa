#include "daemon/settings/value.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/duration.h"
#include "common/job_defaults.h"
#include "common/topology/cores.h"
#include "daemon/base/alloc.h"
#include "daemon/settings/quantity.h"
#include "daemon/settings/spelling.h"

/* With quotes and brackets among them, a, b and ["a", "b"] are one list. */
#define LIST_SEPARATORS ", \t\"'[]"

static const struct choice switch_words[] = {
    {"yes", true, false},
    {"no", false, false},
    {"true", true, true},
    {"false", false, true},
    {"on", true, true},
    {"off", false, true},
    {"1", true, true},
    {"0", false, true},
    {"enabled", true, true},
    {"disabled", false, true},
    {"y", true, true},
    {"n", false, true},
    {0},
};

char *text_trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (size_t end = strlen(text); end && isspace((unsigned char)text[end - 1]); end--)
        text[end - 1] = '\0';
    return text;
}

static char *unquote(char *text)
{
    size_t length = strlen(text);
    if (length < 2 || !strchr("\"'", *text) || text[length - 1] != *text)
        return text;
    text[length - 1] = '\0';
    return text_trim(text + 1);
}

static const struct choice *find_word(const struct choice *words, const char *text)
{
    for (; words && words->word; words++)
        if (strcasecmp(words->word, text) == 0)
            return words;
    return NULL;
}

static bool read_number(const struct key *key, const char *text, uint64_t *number)
{
    switch (key->type) {
    case VALUE_SIZE:
        return size_parse(text, number);
    case VALUE_RATES:
        return rate_parse(text, number);
    case VALUE_DURATION:
        return duration_parse(text, number);
    case VALUE_SECONDS:
        return seconds_parse(text, number);
    default:
        return count_parse(text, number);
    }
}

static bool in_range(const struct key *key, uint64_t number)
{
    uint64_t min, max;
    return read_number(key, key->min, &min) && read_number(key, key->max, &max) && number >= min &&
           number <= max && (!key->step || number % key->step == 0);
}

static bool parse_quantity(const struct key *key, char *text, void *field)
{
    return read_number(key, text, field) && in_range(key, *(uint64_t *)field);
}

static bool parse_count(const struct key *key, char *text, void *field)
{
    uint64_t number;
    if (!parse_quantity(key, text, &number))
        return false;
    *(unsigned *)field = (unsigned)number;
    return true;
}

static bool parse_word(const struct key *key, char *text, void *field)
{
    bool is_switch = key->type == VALUE_SWITCH;
    const struct choice *choice = find_word(is_switch ? switch_words : key->words, text);
    if (choice && is_switch)
        *(bool *)field = choice->value;
    else if (choice)
        memcpy(field, &choice->value, sizeof choice->value);
    return choice;
}

static bool parse_address(const struct key *key, char *text, void *field)
{
    (void)key;
    return ip_parse(text, field) && !ip_is_multicast(field);
}

static bool parse_listener(const struct key *key, char *text, void *field)
{
    static const char *const shorthands[][2] = {
        {"localhost:", "127.0.0.1:"}, {"*:", "0.0.0.0:"}, {":", "0.0.0.0:"}};
    char numeric[2 * SOCKET_TEXT_SIZE];
    for (size_t i = 0; i < COUNT_OF(shorthands); i++) {
        size_t length = strlen(shorthands[i][0]);
        if (strncasecmp(text, shorthands[i][0], length) == 0 && strlen(text) < SOCKET_TEXT_SIZE) {
            snprintf(numeric, sizeof numeric, "%s%s", shorthands[i][1], text + length);
            text = numeric;
            break;
        }
    }
    struct socket_address *address = field;
    return socket_address_parse(text, address) && !ip_is_multicast(&address->ip) &&
           in_range(key, address->port);
}

static bool parse_subnet(const struct key *key, char *text, void *field)
{
    (void)key;
    return subnet_parse(text, field);
}

static bool parse_port_range(const struct key *key, char *text, void *field)
{
    char *first_text = strsep(&text, "-");
    unsigned first, last;
    if (!parse_count(key, text_trim(first_text), &first) ||
        !parse_count(key, text ? text_trim(text) : first_text, &last))
        return false;
    *(struct port_range *)field = (struct port_range){(uint16_t)first, (uint16_t)last};
    return first <= last;
}

/* Turns away patterns, such as mlx5_* or NCCL's ^mlx5_0, which would match nothing. */
static bool copy_name(char *to, size_t size, const char *name)
{
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("_-.:@+$", *at))
            return false;
    return *name && (size_t)snprintf(to, size, "%s", name) < size;
}

static bool parse_text(const struct key *key, char *text, void *field)
{
    return (size_t)snprintf(field, key->size, "%s", text) < key->size;
}

static bool parse_variables(const struct key *key, char *text, void *field)
{
    if (!parse_text(key, text, field))
        return false;
    for (char *word; (word = strsep(&text, " \t"));)
        if (*word && !platform_is_assignment(word))
            return false;
    return true;
}

static bool append_nic(const struct key *key, char *text, void *field)
{
    (void)key;
    struct name_list *list = field;
    return copy_name(list->names[list->count++], NIC_NAME_SIZE, text);
}

static bool append_subnet(const struct key *key, char *text, void *field)
{
    struct subnet_list *list = field;
    return parse_subnet(key, text, &list->subnets[list->count++]);
}

static bool append_cores(const struct key *key, char *text, void *field)
{
    (void)key;
    return cores_parse(text, field);
}

static bool append_member(const struct key *key, char *text, void *field)
{
    (void)key;
    struct member_list *list = field;
    unsigned at = list->count++;
    return copy_name(list->entries[at].job_class, sizeof list->entries->job_class,
                     strsep(&text, ":=")) &&
           text && !strchr(text, ':') && strcmp(text, "@") != 0 &&
           copy_name(list->entries[at].member, sizeof list->entries->member, text);
}

static bool append_job_variable(const struct key *key, char *text, void *field)
{
    (void)key;
    unsigned named = 0;
    for (unsigned bit = 0; bit < JOB_VARIABLE_COUNT; bit++)
        if (strcasecmp(text, job_variable_names[bit]) == 0 || strcasecmp(text, "all") == 0)
            named |= 1U << bit;
    *(unsigned *)field |= named;
    return named;
}

static bool append_share(const struct key *key, char *text, void *field)
{
    struct share_list *list = field;
    const char *name = strsep(&text, ":=");
    for (unsigned i = 0; i < list->count; i++)
        if (strcmp(list->entries[i].name, name) == 0)
            return false;
    unsigned at = list->count++;
    return text && copy_name(list->entries[at].name, sizeof list->entries[at].name, name) &&
           parse_quantity(key, text, &list->entries[at].amount);
}

static const struct {
    /* Reads the whole value or, for a list, adds one item. It may change the text. */
    bool (*parse)(const struct key *key, char *text, void *field);
    const char *form;
    bool is_list;
} types[] = {
    [VALUE_COUNT] = {parse_count, "a whole number", false},
    [VALUE_SIZE] = {parse_quantity, "a size", false},
    [VALUE_DURATION] = {parse_quantity, "a time with its unit (us, ms, s, min or h)", false},
    [VALUE_SECONDS] = {parse_quantity, "a time", false},
    [VALUE_SWITCH] = {parse_word, "", false},
    [VALUE_CHOICE] = {parse_word, "", false},
    [VALUE_ADDRESS] = {parse_address, "a numeric unicast address such as 10.0.0.5", false},
    [VALUE_LISTENER] = {parse_listener, "a numeric ADDRESS:PORT or [IPV6]:PORT with a port", false},
    [VALUE_SUBNET] = {parse_subnet, "a subnet such as 10.0.0.0/16", false},
    [VALUE_PORT_RANGE] = {parse_port_range, "a PORT or FIRST-LAST", false},
    [VALUE_NICS] = {append_nic, "exact ASCII names, not patterns, with commas between them", true},
    [VALUE_SUBNETS] = {append_subnet, "subnets such as 10.0.0.0/16, fd00::/8", true},
    [VALUE_CORES] = {append_cores, "cores from 0 to 1023 and ranges of them, such as 2-5, 58",
                     true},
    [VALUE_WEIGHTS] = {append_share, "NAME:WEIGHT pairs in ASCII, each name once, with weights",
                       true},
    [VALUE_RATES] = {append_share,
                     "NAME:RATE pairs in ASCII, each name once, with rates in Mbit or Gbit", true},
    [VALUE_MEMBERS] = {append_member,
                       "CLASS:USER and CLASS:@GROUP pairs in ASCII, with commas between them",
                       true},
    [VALUE_JOB_VARIABLES] = {append_job_variable,
                             "all, or any of NCCL_IB_TC, NCCL_IB_SL and NCCL_IB_HCA", true},
    [VALUE_TEXT] = {parse_text, "a text of under 1024 bytes", false},
    [VALUE_VARIABLES] = {parse_variables, "NCCL_NAME=VALUE in ASCII, with spaces between them",
                         false},
};

bool value_is_list(const struct key *key)
{
    return types[key->type].is_list;
}

static bool refuse_value(const struct key *key, const char *text, struct error *why)
{
    error_set(why, ERROR_SETTINGS, "%s.%s cannot be \"%.60s\": use %s", key->section, key->name,
              text, types[key->type].form);
    if (key->min)
        error_reword(why, "%s from %s to %s", why->text, key->min, key->max);
    if (key->step)
        error_reword(why, "%s that is a multiple of %u", why->text, key->step);

    const char *joint = *types[key->type].form ? ", or " : "", *nearest = NULL;
    unsigned least = 3;
    const struct choice *choice = key->type == VALUE_SWITCH ? switch_words : key->words;
    for (; choice && choice->word; choice++) {
        unsigned slips = spelling_distance(choice->word, text);
        if (slips < least && 2 * slips <= strlen(choice->word)) {
            least = slips;
            nearest = choice->word;
        }
        if (!choice->alias) {
            error_reword(why, "%s%s%s", why->text, joint, choice->word);
            joint = " or ";
        }
    }
    if (nearest)
        error_reword(why, "%s; did you mean %s?", why->text, nearest);
    return false;
}

/* Makes "batch : 4" or "2 - 5" one item. */
static void join_pairs(char *text, const char *joints)
{
    char *out = text;
    for (const char *in = text; *in; in++) {
        if (strchr(joints, *in)) {
            while (out > text && strchr(" \t\"'", out[-1]))
                out--;
            *out++ = *in;
            in += strspn(in + 1, " \t");
        } else {
            *out++ = *in;
        }
    }
    *out = '\0';
}

/* Makes "10 Gbit" one item. A pair has its colon before any space, so it is no unit. */
static void join_units(char *text)
{
    char *out = text;
    for (const char *in = text; *in; in++) {
        const char *next = in + strspn(in, " \t");
        if (next > in && out > text && isdigit((unsigned char)out[-1]) &&
            isalpha((unsigned char)*next) && strcspn(next, ":=") >= strcspn(next, LIST_SEPARATORS))
            in = next;
        *out++ = *in;
    }
    *out = '\0';
}

static bool parse_item(const struct key *key, const char *text, void *field, struct error *why)
{
    char *scratch = alloc_copy(text, strlen(text) + 1);
    bool parsed = types[key->type].parse(key, scratch, field);
    free(scratch);
    return parsed || refuse_value(key, text, why);
}

static bool parse_list(const struct key *key, char *text, void *field, struct error *why)
{
    _Static_assert((int)NAME_LIST_MAX == (int)SETTINGS_LIST_MAX, "one limit serves every list");
    if (key->type == VALUE_CORES)
        join_pairs(text, "-");
    if (key->type == VALUE_WEIGHTS || key->type == VALUE_RATES || key->type == VALUE_MEMBERS)
        join_pairs(text, ":=");
    if (key->type == VALUE_RATES)
        join_units(text);
    unsigned count = 0;
    for (const char *item; (item = strsep(&text, LIST_SEPARATORS));) {
        if (!*item)
            continue;
        if (++count > SETTINGS_LIST_MAX)
            return failed(why, ERROR_SETTINGS, "%s.%s takes at most %d items", key->section,
                          key->name, SETTINGS_LIST_MAX);
        if (!parse_item(key, item, field, why))
            return false;
    }
    return true;
}

static bool parse_value(const struct key *key, char *text, void *field, struct error *why)
{
    memset(field, 0, key->size);
    if (key->type != VALUE_CHOICE && key->words && (!*text || find_word(key->words, text)))
        return true;
    return value_is_list(key) ? parse_list(key, text, field, why)
                              : parse_item(key, text, field, why);
}

bool value_assign(struct settings *settings, const struct key *key, const char *text, int line,
                  struct error *why)
{
    struct written *written = &settings->written[key - settings_keys];
    *written = (struct written){.line = line};
    snprintf(written->text, sizeof written->text, "%s", text);
    char *copy = alloc_copy(text, strlen(text) + 1);
    bool parsed = parse_value(key, unquote(text_trim(copy)), (char *)settings + key->offset, why);
    free(copy);
    return parsed;
}

void value_copy(struct settings *to, const struct settings *from, const struct key *key)
{
    to->written[key - settings_keys] = from->written[key - settings_keys];
    memcpy((char *)to + key->offset, (const char *)from + key->offset, key->size);
}

bool value_equal(const struct settings *a, const struct settings *b, const struct key *key)
{
    return memcmp((const char *)a + key->offset, (const char *)b + key->offset, key->size) == 0;
}

uint64_t value_digest(const struct settings *settings, const struct key *key)
{
    uint64_t digest = 0;
    for (size_t i = key->size; i--;)
        digest = digest * UINT64_C(0x100000001b3) + ((const uint8_t *)settings)[key->offset + i];
    return digest;
}
