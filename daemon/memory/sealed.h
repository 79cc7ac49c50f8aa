/* Checks on a memfd from a client, before it is mapped. Any thread. */
#pragma once

#include <stdint.h>

#include "common/error.h"

/* True if the range lies in a memfd that cannot shrink, so that touching it cannot fault. */
bool sealed_check(int fd, uint64_t offset, uint64_t length, struct error *why);
