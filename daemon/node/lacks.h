/* What the daemon is short of now. The platform finds out, and each lack makes the node unhealthy
 * for as long as it lasts. */
#pragma once

#include "daemon/node/node.h"

/* `why` has no code if there is no such lack. A change leaves an event. */
void lack_set(struct node *node, enum lack lack, const struct error *why);
/* Looks again, and returns the lack of file descriptors or NULL. */
const struct error *lack_of_fds(struct node *node);
/* Libraries seldom say that a lack made them fail, so this adds it to an error that it may have
 * caused. */
void lacks_explain(struct node *node, struct error *error);
