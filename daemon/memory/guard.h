/* Copies to and from a client's pages, which it may take away at any moment. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Takes over SIGBUS. If other code, such as libfabric's, finds a client's page gone, that whole
 * mapping is replaced by blank pages. A fault anywhere else is still fatal. */
void guard_install(void);
/* An address in a mapping that has been replaced, once; or NULL. The control thread. */
void *guard_take_loss(void);
/* False if a page was gone. */
bool guarded_read(void *to, const void *client, size_t size);
/* Keeps the order that LL and LL128 need. */
bool guarded_write(void *client, const void *from, size_t size);
