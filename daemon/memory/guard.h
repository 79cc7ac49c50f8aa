/* Copies to and from a client's pages, which it may take away at any moment. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Takes over SIGBUS. A fault outside these copies is still fatal. */
void guard_install(void);
/* False if a page was gone. */
bool guarded_read(void *to, const void *client, size_t size);
/* Keeps the order that LL and LL128 need. */
bool guarded_write(void *client, const void *from, size_t size);
