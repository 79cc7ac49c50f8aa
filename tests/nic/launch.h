/* Starts and ends the fabric's process. One thread. */
#pragma once

#include <stdbool.h>

/* `arguments` end with NULL, and the first is the program. The fabric is then the environment's. If
 * it does not start, it has said why. */
bool launch_fabric(char *const *arguments);
void launch_end(void);
