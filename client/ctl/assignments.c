#include "client/ctl/assignments.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/output.h"
#include "common/encoding.h"

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
#define BLANKS " \t"

static bool is_of_interest(const char *name)
{
    return strncmp(name, "NCCL_", 5) == 0 || strncmp(name, "OFI_NCCL_", 9) == 0 ||
           strncmp(name, "FI_", 3) == 0;
}

static size_t place_of(const struct assignments *all, const char *name)
{
    size_t at = 0;
    while (at < all->count && strcmp(all->items[at].name, name) != 0)
        at++;
    return at;
}

/* An empty value stands for none. */
static void assign(struct assignments *all, const char *name, size_t name_length, const char *value,
                   size_t length)
{
    char *copy = must(strndup(name, name_length));
    size_t at = place_of(all, copy);
    if (at == ASSIGNMENTS_MAX) {
        complain("there are more than %d variables", ASSIGNMENTS_MAX);
        exit(EXIT_FAILURE);
    }
    all->count += at == all->count;
    free(all->items[at].name);
    free(all->items[at].value);
    all->items[at] = (struct assignment){copy, must(strndup(value, length))};
}

void assignments_from_environment(struct assignments *all)
{
    for (char **variable = environ; *variable; variable++) {
        const char *equals = strchr(*variable, '=');
        if (equals && is_of_interest(*variable))
            assign(all, *variable, (size_t)(equals - *variable), equals + 1, strlen(equals + 1));
    }
}

static void cut_comment(char *line)
{
    for (char *at = line; (at = strchr(at, '#')); at++) {
        if ((at == line || isblank((unsigned char)at[-1])) && strncmp(at, "#SBATCH", 7) != 0) {
            *at = '\0';
            return;
        }
    }
}

/* A bare value may hold commas, unless the next name follows one, as in --export=A=1,B=2. */
static size_t bare_length(const char *value)
{
    size_t length = 0;
    for (; value[length] && !strchr(BLANKS ";\\\"')", value[length]); length++)
        if (value[length] == ',' &&
            value[length + 1 + strspn(value + length + 1, NAME_CHARACTERS)] == '=')
            break;
    return length;
}

/* Returns the end of the value, or NULL if its quote is not closed. */
static const char *take_value(struct assignments *all, const char *name, size_t name_length,
                              const char *value)
{
    bool is_quoted = *value == '"' || *value == '\'';
    const char *end = is_quoted ? strchr(value + 1, *value) : value + bare_length(value);
    if (end)
        assign(all, name, name_length, value + is_quoted, (size_t)(end - value - is_quoted));
    return end ? end + is_quoted : NULL;
}

/* Returns where to read on, or NULL if what follows the name makes no sense. */
static const char *take_name(struct assignments *all, const char *name, size_t length,
                             const char *verb)
{
    const char *after = name + length, *next = after + strspn(after, BLANKS);
    const char *unquoted = after + (*after == '"' || *after == '\'');
    if (strncmp(verb, "unset", 5) == 0)
        return take_value(all, name, length, "") ? after : NULL;
    /* With no blank before it, an = that a blank follows assigns nothing, as in a shell. */
    if (*next == '=' && (next == after || strncmp(verb, "setenv", 6) != 0))
        return take_value(all, name, length,
                          next + 1 + (next > after || verb == name ? strspn(next + 1, BLANKS) : 0));
    if (strncmp(verb, "setenv", 6) == 0 || strncmp(verb, "ENV", 3) == 0)
        return take_value(all, name, length, unquoted + strspn(unquoted, BLANKS ","));
    /* Otherwise it is only passed on, as by export or mpirun -x. */
    return verb == name || unquoted[strspn(unquoted, BLANKS)] == ':' ||
                   strncmp(verb, "- name:", 7) == 0
               ? NULL
               : after;
}

static bool read_line(struct assignments *all, const char *line)
{
    const char *verb = line + strspn(line, BLANKS);
    for (const char *at = verb; at && *at;) {
        size_t length = strspn(at, NAME_CHARACTERS);
        bool is_use = at > line && (at[-1] == '$' || at[-1] == '{');
        at = length && is_of_interest(at) && !is_use ? take_name(all, at, length, verb)
                                                     : at + (length ?: 1);
        if (!at)
            return false;
    }
    return true;
}

bool assignments_from_file(struct assignments *all, const char *path)
{
    struct error why;
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    char *text = file ? encoding_read_file(file, &why) : NULL, *rest = text;
    if (!text)
        complain("cannot read %s: %s", path, file ? why.text : strerror(errno));
    if (file)
        fclose(file);
    for (unsigned number = 1; rest; number++) {
        char *line = strsep(&rest, "\n");
        cut_comment(line);
        if (!read_line(all, line)) {
            complain("%s:%u: expected NAME=VALUE, not \"%.80s\"", path, number, line);
            all->is_incomplete = true;
        }
    }
    bool was_read = text;
    free(text);
    return was_read;
}

const char *assignments_find(const struct assignments *all, const char *name)
{
    size_t at = place_of(all, name);
    return at < all->count && *all->items[at].value ? all->items[at].value : NULL;
}

void assignments_free(struct assignments *all)
{
    while (all->count--) {
        free(all->items[all->count].name);
        free(all->items[all->count].value);
    }
}
