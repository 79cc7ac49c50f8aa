/* Reading /sys or a copy of it, where whatever is missing or unreadable is unknown. Any thread. */
#pragma once

#include <dirent.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#define SYSFS_ROOT "/sys"

/* Returns `path`, which is empty if the result does not fit. */
__attribute__((format(printf, 2, 3))) char *sysfs_path(char path[PATH_MAX], const char *format,
                                                       ...);
bool sysfs_exists(const char *directory, const char *name);
/* Returns how many bytes it read. */
size_t sysfs_bytes(const char *directory, const char *name, void *bytes, size_t size);
/* The first line, without trailing space. False, with `text` empty, if there is none. */
bool sysfs_text(const char *directory, const char *name, char *text, size_t size);
/* The number that the file starts with: decimal, or hexadecimal after 0x. */
long sysfs_number(const char *directory, const char *name, long unknown);
/* The value of KEY in the directory's uevent file. */
bool sysfs_uevent(const char *directory, const char *key, char *text, size_t size);

/* A directory's entries in natural order (2 before 10). The caller frees it. */
struct sysfs_listing {
    struct dirent **entries;
    unsigned count;
};

struct sysfs_listing sysfs_list(const char *directory, const char *name);
void sysfs_listing_free(struct sysfs_listing *listing);
