#include "client/ctl/hosts.h"

#include <errno.h>
#include <netdb.h>
#include <search.h>
#include <string.h>
#include <sys/stat.h>

#include "common/encoding.h"
#include "proto/paths.h"

enum {
    NAME_MAX_LENGTH = 255
};

static bool split_target(const char *target, struct words *host, uint16_t *port)
{
    const char *rest = target + strlen(target), *colon = strchr(target, ':');
    *host = words("%s", target);
    if (*target == '[') {
        const char *bracket = strchr(target, ']');
        if (!bracket)
            return false;
        *host = words("%.*s", (int)(bracket - target - 1), target + 1);
        rest = bracket + 1;
    } else if (colon && !strchr(colon + 1, ':')) {
        *host = words("%.*s", (int)(colon - target), target);
        rest = colon;
    }
    struct socket_address parsed = {.port = DEFAULT_PEER_PORT};
    bool ok = !*rest || (*rest == ':' && socket_address_parse(words("[::]%s", rest).text, &parsed));
    *port = parsed.port;
    return ok && parsed.port && host->text[0];
}

/* IPv4 first, since daemons listen only there by default. */
static bool resolve(const char *host, struct socket_address *address, struct words *why)
{
    struct addrinfo *all, hints = {.ai_socktype = SOCK_STREAM};
    int error = getaddrinfo(host, NULL, &hints, &all);
    if (error) {
        *why = words("cannot resolve %s: %s", host, gai_strerror(error));
        return false;
    }
    bool ok = false;
    for (const struct addrinfo *each = all; each; each = each->ai_next)
        if (!ok || (each->ai_family == AF_INET && !ip_is_v4(&address->ip)))
            ok = socket_address_from_system(each->ai_addr, address);
    freeaddrinfo(all);
    return ok;
}

enum lookup host_look_up(const char *target, char address[SOCKET_TEXT_SIZE], struct words *why)
{
    struct words host;
    struct socket_address found;
    uint16_t port;
    *why = words("\"%s\" is not HOST or HOST:PORT, with a port from 1 to 65535", target);
    if (!split_target(target, &host, &port))
        return LOOKUP_MALFORMED;
    if (!resolve(host.text, &found, why))
        return LOOKUP_FAILED;
    found.port = port;
    socket_address_format(&found, address);
    return LOOKUP_FOUND;
}

struct reader {
    struct host_list *list;
    /* A tree of the names so far, and how many there were with the repeats. */
    void *seen;
    size_t added;
    struct words why;
};

static int by_name(const void *a, const void *b)
{
    return strcmp(a, b);
}

static bool refuse(struct reader *reader, struct words why)
{
    reader->why = why;
    return false;
}

static bool add_name(struct reader *reader, const char *name)
{
    if (++reader->added > HOSTS_MAX)
        return refuse(reader, words("there are more than %d hosts", HOSTS_MAX));
    if (!tfind(name, &reader->seen, by_name))
        must(tsearch(reader->list->names[reader->list->count++] = must(strdup(name)), &reader->seen,
                     by_name));
    return true;
}

static bool expand(struct reader *reader, const char *done, const char *rest);

/* N or N-M, with the width of N. */
static bool expand_range(struct reader *reader, const char *prefix, const char *range,
                         const char *rest)
{
    size_t width = strspn(range, "0123456789");
    const char *second = range[width] == '-' ? range + width + 1 : range;
    size_t digits = strspn(second, "0123456789");
    unsigned long first = strtoul(range, NULL, 10), last = strtoul(second, NULL, 10);
    if (!width || !digits || width > 9 || digits > 9 || !strchr(",]", second[digits]) ||
        first > last)
        return refuse(reader, words("\"%.*s\" is not a number or a rising range such as 001-512",
                                    (int)strcspn(range, ",]"), range));
    for (; first <= last; first++)
        if (!expand(reader, words("%s%0*lu", prefix, (int)width, first).text, rest))
            return false;
    return true;
}

/* Brackets with a colon in them hold an IPv6 address. */
static bool expand(struct reader *reader, const char *done, const char *rest)
{
    const char *open = strchr(rest, '['), *close = open ? strchr(open, ']') : NULL;
    if (strlen(done) + strcspn(rest, "[") > NAME_MAX_LENGTH)
        return refuse(reader, words("a name is longer than %d characters", NAME_MAX_LENGTH));
    if (open ? !close : strchr(rest, ']') != NULL)
        return refuse(reader, words("the brackets in \"%.200s\" do not pair", rest));
    if (!open)
        return add_name(reader, words("%s%s", done, rest).text);
    if (memchr(open, ':', (size_t)(close - open)))
        return expand(reader, words("%s%.*s", done, (int)(close + 1 - rest), rest).text, close + 1);
    const struct words prefix = words("%s%.*s", done, (int)(open - rest), rest);
    for (const char *range = open; range < close; range += 1 + strcspn(range + 1, ",]"))
        if (!expand_range(reader, prefix.text, range + 1, close + 1))
            return false;
    return true;
}

/* Names are parted by commas or blanks. Words such as slots=8 are an MPI host file's. */
static bool take_line(struct reader *reader, char *line)
{
    line[strcspn(line, "#")] = '\0';
    for (char *word = line, *end = line; *word; word = end) {
        for (bool inside = false; *end && (inside || !strchr(", \t", *end)); end++)
            inside = *end == '[' || (inside && *end != ']');
        if (*end)
            *end++ = '\0';
        if (*word && !strchr(word, '=') && !expand(reader, "", word))
            return false;
    }
    return true;
}

static char *read_text(const char *argument, bool *is_file, struct words *why)
{
    struct stat about;
    struct error error;
    *is_file = strchr(argument, '/') || (stat(argument, &about) == 0 && !S_ISDIR(about.st_mode));
    if (!*is_file)
        return must(strdup(argument));
    FILE *file = fopen(argument, "re");
    char *text = file ? encoding_read_file(file, &error) : NULL;
    if (!text)
        *why = words("%s: %s", argument, file ? error.text : strerror(errno));
    if (file)
        fclose(file);
    return text;
}

static void keep(void *name)
{
    (void)name;
}

bool host_list_read(struct host_list *list, const char *argument)
{
    struct reader reader = {.list = list};
    bool is_file;
    char *text = read_text(argument, &is_file, &reader.why), *rest = text;
    unsigned number = 0;
    *list = (struct host_list){must(calloc(HOSTS_MAX, sizeof(char *))), 0};
    for (char *line; (line = strsep(&rest, "\n")) && (number++, take_line(&reader, line));)
        continue;
    if (text && is_file && *reader.why.text)
        reader.why = words("%s:%u: %s", argument, number, reader.why.text);
    if (!*reader.why.text && list->count < 2)
        reader.why =
            words("a check needs at least two hosts, and \"%s\" has %zu", argument, list->count);
    free(text);
    tdestroy(reader.seen, keep);
    if (!*reader.why.text)
        return true;
    complain("%s", reader.why.text);
    host_list_free(list);
    return false;
}

void host_list_free(struct host_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->names[i]);
    free(list->names);
}
