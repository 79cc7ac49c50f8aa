/* Giving up privileges, while the process has one thread. */
#pragma once

#include <stdbool.h>

/* Leaves the mapping helper its three capabilities, and takes away sockets, exec and ptrace. */
bool privilege_confine_helper(void);
void privilege_drop(void);
