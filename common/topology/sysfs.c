#include "common/topology/sysfs.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

char *sysfs_path(char path[PATH_MAX], const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(path, PATH_MAX, format, arguments) >= PATH_MAX)
        *path = '\0';
    va_end(arguments);
    return path;
}

bool sysfs_exists(const char *directory, const char *name)
{
    char path[PATH_MAX];
    return access(sysfs_path(path, "%s/%s", directory, name), F_OK) == 0;
}

size_t sysfs_bytes(const char *directory, const char *name, void *bytes, size_t size)
{
    char path[PATH_MAX];
    int fd = open(sysfs_path(path, "%s/%s", directory, name), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return 0;
    ssize_t length = read(fd, bytes, size);
    close(fd);
    return length > 0 ? (size_t)length : 0;
}

static void read_file(const char *directory, const char *name, char *text, size_t size)
{
    text[sysfs_bytes(directory, name, text, size - 1)] = '\0';
}

static bool keep_first_line(char *text)
{
    size_t length = strcspn(text, "\n");
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    text[length] = '\0';
    return length > 0;
}

bool sysfs_text(const char *directory, const char *name, char *text, size_t size)
{
    read_file(directory, name, text, size);
    return keep_first_line(text);
}

long sysfs_number(const char *directory, const char *name, long unknown)
{
    char text[32], *end;
    sysfs_text(directory, name, text, sizeof text);
    long number = strtol(text, &end, strncmp(text, "0x", 2) == 0 ? 16 : 10);
    return end == text ? unknown : number;
}

bool sysfs_uevent(const char *directory, const char *key, char *text, size_t size)
{
    char lines[1024] = "\n", pattern[64];
    read_file(directory, "uevent", lines + 1, sizeof lines - 1);
    int length = snprintf(pattern, sizeof pattern, "\n%s=", key);
    const char *found = strstr(lines, pattern);
    snprintf(text, size, "%s", found ? found + length : "");
    return keep_first_line(text);
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

struct sysfs_listing sysfs_list(const char *directory, const char *name)
{
    char path[PATH_MAX];
    struct sysfs_listing listing = {0};
    int count = scandir(sysfs_path(path, "%s/%s", directory, name), &listing.entries, is_visible,
                        versionsort);
    listing.count = count > 0 ? (unsigned)count : 0;
    return listing;
}

void sysfs_listing_free(struct sysfs_listing *listing)
{
    for (unsigned i = 0; i < listing->count; i++)
        free(listing->entries[i]);
    free(listing->entries);
    *listing = (struct sysfs_listing){0};
}
