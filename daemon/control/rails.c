#include "daemon/control/rails.h"

#include "daemon/topology/address.h"

bool rails_share_subnet(const struct rail *a, const struct rail *b)
{
    return subnet_contains(&a->subnet, &b->subnet.address) ||
           subnet_contains(&b->subnet, &a->subnet.address);
}

/* Every NIC of the larger device gets a partner: on its subnet if there is one, else in order. */
static unsigned preferred_pairs(const struct rail_set *senders, const struct rail_set *receivers,
                                struct pair pairs[RAILS_MAX])
{
    unsigned count = senders->device_count > receivers->device_count ? senders->device_count
                                                                     : receivers->device_count;
    for (unsigned i = 0; i < count; i++) {
        pairs[i] = (struct pair){(uint8_t)(i % senders->device_count),
                                 (uint8_t)(i % receivers->device_count)};
        for (unsigned step = 0; step < receivers->device_count; step++) {
            unsigned other = (i + step) % receivers->device_count;
            if (rails_share_subnet(&senders->rails[pairs[i].sender], &receivers->rails[other])) {
                pairs[i].receiver = (uint8_t)other;
                break;
            }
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

/* Prefers one subnet, and then NICs that no pair has failed on: either end may be the broken one.
 */
static bool find_spare(const struct rail_set *senders, const struct rail_set *receivers,
                       const uint64_t avoid[NICS_MAX], enum write_order order, struct pair *best)
{
    uint64_t suspect_receivers = 0;
    int best_score = -1;
    for (unsigned s = 0; s < senders->count; s++)
        suspect_receivers |= avoid[s];
    for (unsigned s = 0; s < senders->count; s++) {
        for (unsigned r = 0; r < receivers->count; r++) {
            const struct rail *from = &senders->rails[s], *to = &receivers->rails[r];
            struct pair pair = {(uint8_t)s, (uint8_t)r};
            if (!is_up(senders, receivers, pair) || is_avoided(avoid, pair) ||
                from->order < order || to->order < order)
                continue;
            int score =
                4 * rails_share_subnet(from, to) + !avoid[s] + !(suspect_receivers >> r & 1);
            if (score > best_score) {
                best_score = score;
                *best = pair;
            }
        }
    }
    return best_score >= 0;
}

bool rails_pair(const struct rail_set *senders, const struct rail_set *receivers,
                const uint64_t avoid[NICS_MAX], enum write_order order, struct pairing *pairing,
                struct reason *why)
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
           refuse(why, "the %s's port %s is down", from->up ? "receiver" : "sender",
                  from->up ? receivers->rails[preferred[0].receiver].name : from->name);
}
