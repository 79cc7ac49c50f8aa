#include "daemon/node/rails.h"

#include <string.h>

#include "common/topology/address.h"

bool rails_share_subnet(const struct rail *a, const struct rail *b)
{
    return subnet_contains(&a->subnet, &b->subnet.address) ||
           subnet_contains(&b->subnet, &a->subnet.address);
}

/* The first of the device's NICs, from `start` on and round, that is on the rail's subnet; or -1.
 */
static int find_on_subnet(const struct rail_set *set, unsigned start, const struct rail *rail)
{
    for (unsigned step = 0; step < set->device_count; step++) {
        unsigned at = (start + step) % set->device_count;
        if (rails_share_subnet(&set->rails[at], rail))
            return (int)at;
    }
    return -1;
}

/* Each NIC of the larger device gets a partner on its subnet, if there is one. Only where no NIC
 * has one is the fabric taken to be routed, and they pair in order. */
static unsigned preferred_pairs(const struct rail_set *senders, const struct rail_set *receivers,
                                struct pair pairs[RAILS_MAX])
{
    bool by_sender = senders->device_count >= receivers->device_count;
    const struct rail_set *larger = by_sender ? senders : receivers;
    const struct rail_set *smaller = by_sender ? receivers : senders;
    unsigned count = 0;
    for (int routed = 0; routed < 2 && !count; routed++) {
        for (unsigned i = 0; i < larger->device_count; i++) {
            int partner = routed ? (int)(i % smaller->device_count)
                                 : find_on_subnet(smaller, i, &larger->rails[i]);
            if (partner >= 0)
                pairs[count++] = by_sender ? (struct pair){(uint8_t)i, (uint8_t)partner}
                                           : (struct pair){(uint8_t)partner, (uint8_t)i};
        }
    }
    return count;
}

static bool is_up(const struct rail_set *senders, const struct rail_set *receivers,
                  struct pair pair)
{
    return senders->rails[pair.sender].up && receivers->rails[pair.receiver].up;
}

static bool is_avoided(const uint64_t avoid[NICS_MAX], struct pair pair)
{
    return avoid[pair.sender] >> pair.receiver & 1;
}

/* Prefers one subnet; then NICs that no pair has failed on, since either end may be the broken
 * one; then no loss of speed; then the same NIC of both nodes, which is likely to be one rail. */
static int score_spare(const struct rail_set *senders, const struct rail_set *receivers,
                       const uint64_t avoid[NICS_MAX], uint64_t suspect_receivers, struct pair pair)
{
    const struct rail *from = &senders->rails[pair.sender], *to = &receivers->rails[pair.receiver];
    bool as_fast = from->speed_mbps >= senders->rails[0].speed_mbps &&
                   to->speed_mbps >= receivers->rails[0].speed_mbps;
    return 16 * rails_share_subnet(from, to) + 4 * !avoid[pair.sender] +
           4 * !(suspect_receivers >> pair.receiver & 1) + 2 * as_fast +
           (strcmp(from->name, to->name) == 0);
}

static bool find_spare(const struct rail_set *senders, const struct rail_set *receivers,
                       const uint64_t avoid[NICS_MAX], enum write_order order, struct pair *chosen)
{
    struct pair best[NICS_MAX * NICS_MAX];
    uint64_t suspect_receivers = 0;
    unsigned count = 0;
    int best_score = -1;
    for (unsigned s = 0; s < senders->count; s++)
        suspect_receivers |= avoid[s];
    for (unsigned s = 0; s < senders->count; s++) {
        for (unsigned r = 0; r < receivers->count; r++) {
            struct pair pair = {(uint8_t)s, (uint8_t)r};
            if (!is_up(senders, receivers, pair) || is_avoided(avoid, pair) ||
                senders->rails[s].order < order || receivers->rails[r].order < order)
                continue;
            int score = score_spare(senders, receivers, avoid, suspect_receivers, pair);
            if (score > best_score) {
                best_score = score;
                count = 0;
            }
            if (score == best_score)
                best[count++] = pair;
        }
    }
    if (count)
        *chosen = best[receivers->turn % count];
    return count;
}

bool rails_pair(const struct rail_set *senders, const struct rail_set *receivers,
                const uint64_t avoid[NICS_MAX], enum write_order order, struct pairing *pairing,
                struct error *why)
{
    struct pair preferred[RAILS_MAX] = {0};
    unsigned count = preferred_pairs(senders, receivers, preferred);
    *pairing = (struct pairing){0};
    for (unsigned i = 0; i < count; i++) {
        if (is_up(senders, receivers, preferred[i]) && !is_avoided(avoid, preferred[i]))
            pairing->pairs[pairing->count++] = preferred[i];
        else
            pairing->missing[pairing->missing_count++] = preferred[i];
    }
    if (pairing->count)
        return true;
    if (find_spare(senders, receivers, avoid, order, pairing->pairs)) {
        pairing->count = 1;
        return true;
    }

    /* With nothing better, keep trying the device's own. */
    pairing->missing_count = 0;
    for (unsigned i = 0; i < count; i++) {
        if (is_up(senders, receivers, preferred[i]))
            pairing->pairs[pairing->count++] = preferred[i];
        else
            pairing->missing[pairing->missing_count++] = preferred[i];
    }
    const struct rail *from = &senders->rails[preferred[0].sender];
    return pairing->count ||
           failed(why, ERROR_NO_PATH, "the %s's port %s is down", from->up ? "receiver" : "sender",
                  from->up ? receivers->rails[preferred[0].receiver].name : from->name);
}
