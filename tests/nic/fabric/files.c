#include "tests/nic/fabric/files.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

const char *text(const char *format, ...)
{
    static char texts[64][1024];
    static unsigned next;
    char *made = texts[next++ % 64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(made, sizeof *texts, format, arguments);
    va_end(arguments);
    return made;
}

static void make_parents(char *path)
{
    char *slash = strrchr(path, '/');
    if (!slash)
        return;
    *slash = '\0';
    if (access(path, F_OK) != 0) {
        make_parents(path);
        if (mkdir(path, 0755) != 0)
            err(EXIT_FAILURE, "%s", path);
    }
    *slash = '/';
}

static char *prepare(char path[PATH_MAX], const char *directory, const char *name)
{
    snprintf(path, PATH_MAX, "%s/%s", directory, name);
    make_parents(path);
    return path;
}

void put_directory(const char *directory, const char *name)
{
    char path[PATH_MAX];
    if (mkdir(prepare(path, directory, name), 0755) != 0 && errno != EEXIST)
        err(EXIT_FAILURE, "%s", path);
}

void put_file(const char *directory, const char *name, const char *format, ...)
{
    char path[PATH_MAX], wanted[4096], old[sizeof wanted];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(wanted, sizeof wanted - 1, format, arguments);
    va_end(arguments);
    ssize_t length = (ssize_t)strlen(wanted);
    if (length)
        wanted[length++] = '\n';

    int existing = open(prepare(path, directory, name), O_RDONLY | O_CLOEXEC);
    if (existing >= 0) {
        ssize_t old_length = read(existing, old, sizeof old);
        close(existing);
        if (old_length == length && memcmp(old, wanted, length) == 0)
            return;
    }
    int fd = open(existing < 0 ? path : "new", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (fd < 0 || write(fd, wanted, length) != length || close(fd) ||
        (existing >= 0 && rename("new", path)))
        err(EXIT_FAILURE, "%s", path);
}

void put_link(const char *directory, const char *name, const char *target)
{
    char path[PATH_MAX], link[PATH_MAX], *end = link;
    size_t shared = 0;
    prepare(path, directory, name);
    for (size_t i = 0; path[i] && path[i] == target[i]; i++)
        shared = path[i] == '/' ? i + 1 : shared;
    for (const char *at = path + shared; (at = strchr(at, '/')); at++)
        end = stpcpy(end, "../");
    snprintf(end, link + sizeof link - end, "%s", target + shared);
    if (symlink(link, path) != 0 && errno != EEXIST)
        err(EXIT_FAILURE, "%s", path);
}

void put_copy(const char *directory, const char *name, const char *source)
{
    char path[PATH_MAX];
    int from = open(source, O_RDONLY | O_CLOEXEC);
    int to = open(prepare(path, directory, name), O_WRONLY | O_CREAT | O_CLOEXEC, 0755);
    if (from < 0 || to < 0 || sendfile(to, from, NULL, INT_MAX) <= 0 || close(to) || close(from))
        err(EXIT_FAILURE, "cannot copy %s", source);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void)about, (void)kind, (void)place;
    remove(path);
    return 0;
}

void remove_tree(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
