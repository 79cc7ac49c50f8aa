/* What becomes of the variables of NCCL's own transports under Ferry. Constant. */
#pragma once

#include <stdbool.h>

enum equivalence {
    /* `setting` takes the value in this form. */
    AS_NUMBER,
    AS_SWITCH,
    AS_SUBNET,
    AS_NICS,
    AS_BACKEND,
    AS_INTERFACES,
    /* Ferry does by itself what it was for. */
    NOT_NEEDED,
    NO_EQUIVALENT,
};

struct equivalent {
    /* Of the name. */
    const char *pattern;
    enum equivalence kind;
    const char *setting;
    unsigned least, most;
    /* For those that have no setting to take their value: what to do in their place. */
    const char *advice;
};

/* NULL for a variable that means under Ferry what it did before. */
const struct equivalent *equivalent_of(const char *name);
