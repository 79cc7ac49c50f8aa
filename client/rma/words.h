/* Adding to signal words on the GPU, which the CPU cannot touch and CUDA may not be asked to. So
 * each is read and written by a message from this rank to itself, in rounds. */
#pragma once

#include "client/rma/objects.h"

/* The caller adds to its sum. NULL if it must wait for the next round. */
struct word *words_join(struct words *words, uint32_t window, uint64_t offset);
void words_turn(struct group *group);
