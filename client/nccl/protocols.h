/* Keeps NCCL's protocols within what the node's paths keep correct. Pure. */
#pragma once

#include <stdbool.h>

#include "proto/order.h"

struct protocol_choice {
    /* The most demanding protocol that the job may now use. */
    enum write_order order;
    /* The assignment to NCCL_PROTO that this takes, or NULL. */
    const char *set_to;
};

/* `setting` is the job's NCCL_PROTO. NCCL picks LL128 by itself only with GPUDirect. */
struct protocol_choice choose_protocols(const char *setting, enum write_order weakest_path,
                                        bool gpu_direct);
