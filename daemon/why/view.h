/* What this daemon tells a walk about one process. */
#pragma once

#include "daemon/conn/connection.h"

/* The window's bytes on each NIC, in both directions: of the walk's job, and of all others. */
struct nic_use {
    uint64_t own[NICS_MAX], others[NICS_MAX];
};

void nic_use_measure(struct nic_use *use, struct node *node, uint64_t walk);
/* A packed View, which fits a frame. */
ProtobufCBinaryData view_pack(struct scratch *scratch, struct job *job, const struct nic_use *use);
/* Its channel is open, and has lately been heard from. */
bool peer_answers(const struct peer *peer);
