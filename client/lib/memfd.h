/* Sparse memory files that the daemon can trust not to shrink. */
#pragma once

#include "common/error.h"

/* Creates `*fd` if it is -1, and makes it at least `size` long. */
bool memfd_ensure(int *fd, const char *name, uint64_t size, struct error *error);
/* Kept out of core dumps, where its holes would take up room. */
void *memfd_map(int fd, uint64_t offset, uint64_t size, struct error *error);
void memfd_unmap(void *memory, uint64_t size);
/* Copies memory into the file, leaving out pages that cannot be read. */
bool memfd_fill(int fd, uint64_t offset, const void *from, uint64_t size, struct error *error);
/* Frees the pages, which then read as zeroes. */
void memfd_discard(int fd, uint64_t offset, uint64_t size);
