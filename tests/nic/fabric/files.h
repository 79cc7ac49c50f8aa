/* Files below the fabric's directory, where relative paths start. Missing directories are made, and
 * any failure ends the process. The command thread. */
#pragma once

/* A reader sees the old text or the new. A newline is added, unless it is empty. */
__attribute__((format(printf, 3, 4))) void put_file(const char *directory, const char *name,
                                                    const char *format, ...);
/* A relative link to another path below the fabric's directory. */
void put_link(const char *directory, const char *name, const char *target);
void put_directory(const char *directory, const char *name);
void put_copy(const char *directory, const char *name, const char *source);
void remove_tree(const char *path);

/* Text that lasts for the next 63 calls. */
__attribute__((format(printf, 1, 2))) const char *text(const char *format, ...);
