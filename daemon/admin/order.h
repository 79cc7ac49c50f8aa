/* Carries out the orders of another daemon that has the cluster's key. */
#pragma once

#include "daemon/peer/peer.h"

/* Where a result goes. A plain value. */
struct orderer {
    struct node *node;
    uint64_t channel, id;
};

void order_take(struct peer *peer, const Ferry__Errand *errand);
/* These do nothing if the channel has closed. */
void order_answer(const struct orderer *orderer, Ferry__Result *result);
void order_fail(const struct orderer *orderer, const char *why);
/* Fails the order if jobs have traffic on the node, which test traffic must yield to. */
bool order_yields(const struct orderer *orderer);
