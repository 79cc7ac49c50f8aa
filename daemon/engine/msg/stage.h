/* Copies a send's parts from the GPU to staging buffers. The home worker's.
 *
 * A staged receiver decides how a message is cut, by its grants. The sender expects the cut that it
 * would make itself, and copies while the grants are on their way. */
#pragma once

#include "daemon/engine/msg/sender.h"

/* Starts on the first parts of a send that has just begun to wait for grants. */
void stage_ahead(struct sender *sender, struct outgoing *send);
/* Returns those bytes' copy, which has begun. NULL means that the caller must try again later. */
struct staged_part *stage_part(struct sender *sender, struct outgoing *send, uint32_t offset,
                               uint32_t length);
/* Takes both. The chunk goes out from the part's staging buffer, once the copy is done. */
void stage_send(struct staged_part *part, struct chunk *chunk);
/* Frees what was copied ahead and not sent. None of it may still be with the copier. */
void stage_discard(struct sender *sender, struct outgoing *send);
