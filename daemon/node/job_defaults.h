/* What jobs get from the node's platform and the site's settings. The control thread. */
#pragma once

#include "daemon/node/node.h"

enum {
    /* More than the settings' text can hold. */
    JOB_DEFAULTS_MAX = SETTING_TEXT_SIZE / 8 + 16
};

/* It points into itself and into the node. */
struct job_defaults {
    Ferry__Platform message;
    Ferry__JobDefault variables[JOB_DEFAULTS_MAX], *list[JOB_DEFAULTS_MAX];
    char built_in[SETTING_TEXT_SIZE], sites[SETTING_TEXT_SIZE], joins[NICS_MAX * NIC_NAME_SIZE];
};

Ferry__Platform *job_defaults_describe(struct job_defaults *defaults, struct node *node);
