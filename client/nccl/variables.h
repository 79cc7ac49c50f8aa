/* NCCL's variables, as NCCL itself sees them. Any thread. */
#pragma once

#include <stdbool.h>

/* Asks the site's env plugin, if NCCL has loaded one. Empty if it is not set. */
const char *nccl_variable(const char *name);
/* False as well if it is not set to a number. */
bool nccl_variable_equals(const char *name, int number);
/* Sets one in the process's environment, which an env plugin may ignore. `assignment` must last. */
void nccl_variable_put(const char *assignment);
