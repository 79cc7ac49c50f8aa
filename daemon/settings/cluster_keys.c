#include "daemon/settings/cluster_keys.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/encoding.h"
#include "daemon/settings/value.h"
#include "proto/paths.h"

enum {
    /* Characters. Whoever sees a handshake can try short keys at leisure. */
    KEY_LENGTH_MIN = 32
};

static bool take_line(struct cluster_keys *keys, const char *line, struct error *why)
{
    size_t length = strlen(line);
    if (!length || *line == '#')
        return true;
    if (strcasecmp(line, "none") == 0)
        return keys->allows_none = true;
    for (const char *each = line; *each; each++)
        if (*each < ' ' || *each > '~')
            return failed(why, ERROR_SETTINGS, "a key is plain ASCII text; " MAKE_A_KEY);
    if (length < KEY_LENGTH_MIN || length >= CLUSTER_KEY_SIZE)
        return failed(why, ERROR_SETTINGS,
                      "a key has %d to %d characters, and this has %zu; " MAKE_A_KEY,
                      KEY_LENGTH_MIN, CLUSTER_KEY_SIZE - 1, length);
    if (keys->count == CLUSTER_KEYS_MAX)
        return failed(why, ERROR_SETTINGS, "there may be %d keys at most", CLUSTER_KEYS_MAX);
    memcpy(keys->keys[keys->count++], line, length);
    return true;
}

static char *read_privately(const char *path, struct error *why)
{
    struct stat about;
    /* A pipe must not hold up a reload. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    char *text = NULL;
    if (!file || fstat(fd, &about) != 0)
        error_set(why, ERROR_SETTINGS, "cannot open it: %s; it must belong to ferryd's user",
                  strerror(errno));
    else if (about.st_mode & (S_IRWXG | S_IRWXO))
        error_set(why, ERROR_SETTINGS,
                  "others can read or change it, since its mode is %03o; run `chmod 600` on it",
                  about.st_mode & 0777);
    else if (!(text = encoding_read_file(file, why)))
        error_reword(why, "%s; " MAKE_A_KEY, why->text);
    if (file)
        fclose(file);
    else if (fd >= 0)
        close(fd);
    return text;
}

bool cluster_keys_read(struct cluster_keys *keys, const char *path, struct error *why)
{
    *keys = (struct cluster_keys){0};
    if (!*path)
        return true;
    char *text = read_privately(path, why), *rest = text;
    if (!text)
        return failed(why, ERROR_SETTINGS, "peers.key_file %s: %s", path, why->text);
    unsigned number = 0;
    bool ok = true;
    for (char *line; ok && (line = strsep(&rest, "\n")); number++)
        ok = take_line(keys, text_trim(line), why);
    free(text);
    if (!ok)
        return failed(why, ERROR_SETTINGS, "peers.key_file %s:%u: %s", path, number, why->text);
    return keys->count ||
           failed(why, ERROR_SETTINGS, "peers.key_file %s: it holds no key; " MAKE_A_KEY, path);
}
