/* Ranks that put, get and signal to each other with the real client/rma, and the checks on what
 * their windows show at every moment. */
#pragma once

#include "tests/simulation/rank.h"

/* Of one new rank on each machine, with the device that has a card for each bit. */
void group_begin(unsigned cards);
bool group_is_over(void);
/* Every signal has come once, and nothing has been written since. It frees the ranks' groups. */
void group_end(void);
