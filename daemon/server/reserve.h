/* File descriptors that are kept back, so that a daemon which has run out can still be asked about
 * it. The control thread's. */
#pragma once

#include <stdbool.h>

enum {
    RESERVE_FDS = 8
};

struct reserve {
    int fds[RESERVE_FDS];
    unsigned count;
};

void reserve_refill(struct reserve *reserve);
/* Closes one, for the caller to open another at once. Half of them are for operators only. */
bool reserve_spend(struct reserve *reserve, bool for_operator);
void reserve_free(struct reserve *reserve);
