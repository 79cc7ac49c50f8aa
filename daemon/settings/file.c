#include "daemon/settings/file.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/encoding.h"
#include "daemon/base/alloc.h"
#include "daemon/settings/value.h"

enum {
    /* Holds the longest list. */
    LINE_SIZE = 8192,
};

struct reading {
    struct settings *settings;
    /* The lines that inih has not seen yet; NULL after the last. */
    char *rest;
    int line;
    bool failed;
    struct error *why;
};

/* A ';' in the middle of a word may be meant to separate a list, so that one is left for later. */
static char *without_comment(char *line)
{
    for (char *at = line; *at; at++) {
        if (*at == '#' || (*at == ';' && (at == line || isspace((unsigned char)at[-1])))) {
            *at = '\0';
            break;
        }
    }
    return text_trim(line);
}

/* inih would drop whatever follows a heading. */
static bool check_line(const char *line, int size, struct error *why)
{
    const char *bracket = *line == '[' ? strchr(line, ']') : NULL;
    if (bracket && bracket[1] && bracket[1] != ';')
        return failed(why, ERROR_SETTINGS, "put \"%.60s\" on a line of its own, below the heading",
                      bracket + 1);
    if (strlen(line) + 3 > (size_t)size)
        return failed(why, ERROR_SETTINGS, "the line is longer than %d characters", size - 3);
    return true;
}

/* Feeds inih trimmed lines, since it takes an indented one for more of the value above. */
static char *next_line(char *buffer, int size, void *context)
{
    struct reading *reading = context;
    if (!reading->rest || reading->failed)
        return NULL;
    reading->line++;
    const char *line = without_comment(strsep(&reading->rest, "\n"));
    reading->failed = !check_line(line, size, reading->why);
    snprintf(buffer, (size_t)size, "%s\n", line);
    return reading->failed ? NULL : buffer;
}

static bool assign(struct reading *reading, const struct key *key, char *value)
{
    if (!value_is_list(key))
        value[strcspn(value, ";")] = '\0';
    uint64_t before = value_digest(reading->settings, key);
    int set_at = reading->settings->written[key - settings_keys].line;
    if (!value_assign(reading->settings, key, value, reading->line, reading->why))
        return false;
    if (set_at > 0 && before != value_digest(reading->settings, key))
        return failed(reading->why, ERROR_SETTINGS, "%s.%s has another value on line %d; %s",
                      key->section, key->name, set_at,
                      value_is_list(key) ? "put the whole list on one line" : "keep only one");
    return true;
}

static int take_setting(void *context, const char *section, const char *name, const char *value)
{
    struct reading *reading = context;
    char *heading = alloc_copy(section, strlen(section) + 1);
    char *text = alloc_copy(value, strlen(value) + 1);
    const struct key *key = key_find(text_trim(heading), name, reading->why);
    reading->failed = !key || !assign(reading, key, text);
    free(text);
    free(heading);
    return true;
}

bool settings_read_bytes(struct settings *settings, const char *path, const char *bytes,
                         size_t size, struct error *why)
{
    char *text = encoding_make_plain(bytes, size, why);
    if (!text)
        return failed(why, ERROR_SETTINGS, "%s: %s", path, why->text);
#ifdef HAVE_INI_MAX_LINE
    ini_max_line = LINE_SIZE;
#endif
    struct reading reading = {.settings = settings, .rest = text, .why = why};
    int malformed_line = ini_parse_stream(next_line, &reading, take_setting, &reading);
    free(text);
    if (malformed_line)
        return failed(why, ERROR_SETTINGS,
                      "%s:%d: expected [section], key = value on one line, or a # comment", path,
                      malformed_line);
    return !reading.failed ||
           failed(why, ERROR_SETTINGS, "%s:%d: %s", path, reading.line, why->text);
}

bool settings_read_file(struct settings *settings, const char *path, bool may_be_missing,
                        struct error *why)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return (may_be_missing && errno == ENOENT) ||
               failed(why, ERROR_SETTINGS, "cannot open %s: %s", path, strerror(errno));
    char *bytes = alloc_zeroed(TEXT_FILE_MAX + 1, 1);
    size_t size = fread(bytes, 1, TEXT_FILE_MAX + 1, file);
    bool read = false;
    if (ferror(file))
        error_set(why, ERROR_SETTINGS, "cannot read %s: %s", path, strerror(errno));
    else if (size > TEXT_FILE_MAX)
        error_set(why, ERROR_SETTINGS, "%s: over 1 MiB, so it cannot be ferryd's settings", path);
    else
        read = settings_read_bytes(settings, path, bytes, size, why);
    free(bytes);
    fclose(file);
    return read;
}
