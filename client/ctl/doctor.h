/* doctor's checks, each of which adds findings. */
#pragma once

#include "client/ctl/node.h"
#include "common/json.h"

/* From LEVEL_WARNING on, doctor exits with 1. */
enum level {
    LEVEL_OK,
    LEVEL_NOTE,
    LEVEL_WARNING,
    LEVEL_ERROR,
};

struct doctor {
    const struct invocation *call;
    struct node node;
    /* The name of the check that is running. */
    const char *check;
    unsigned counts[LEVEL_ERROR + 1];
    /* NULL when findings are printed as they come. */
    json_object *findings;
};

/* The format gives the cause. */
PRINTF_LIKE(4)
void find(struct doctor *doctor, enum level level, const char *remedy, const char *format, ...);
#define pass(doctor, ...) find(doctor, LEVEL_OK, "", __VA_ARGS__)

typedef void check_function(struct doctor *doctor);
check_function check_daemon, check_memory, check_nics, check_gpu_mechanisms, check_gpu_routes,
    check_jobs, check_one_sided, check_pci_links, check_platform, check_plugin, check_variables;
