/* Pings cost so little that every pair gets one, up to a limit. */
#include <string.h>

#include "client/ctl/cluster_steps.h"

enum {
    /* Each host pings so many others, so a cluster of 257 has every pair tested. */
    PARTNERS_MAX = 128,
    /* Of each host's at a time. A daemon takes only so many probes. */
    PROBES_AT_ONCE = 8,
    FAILURES_ENOUGH = 12,
    QUIET_ROUNDS = 8,
};

/* A host's way through its partners. */
struct tour {
    struct cluster *cluster;
    size_t from, next, partners, failures, successes;
};

struct ping {
    struct tour *tour;
    struct host *to;
    /* Only a link that fails twice counts, since the daemon may have been busy. */
    bool is_retry;
};

static void take_pong(void *context, const Ferry__Result *result);

static void send_ping(struct ping *ping)
{
    struct cluster *cluster = ping->tour->cluster;
    Ferry__Order order = FERRY__ORDER__INIT;
    order.ping = ping->to->report->status->peer_address;
    errands_send(&cluster->errands, cluster->able[ping->tour->from]->address, order, take_pong,
                 ping);
}

static void ping_next(struct tour *tour)
{
    struct cluster *cluster = tour->cluster;
    if (tour->next > tour->partners)
        return;
    struct ping *ping = must(malloc(sizeof *ping));
    *ping = (struct ping){tour, cluster->able[(tour->from + tour->next++) % cluster->able_count],
                          false};
    send_ping(ping);
}

static void note_round_trip(struct rail *rail, uint64_t time)
{
    rail->round_trip_ns =
        !rail->round_trips++ || time < rail->round_trip_ns ? time : rail->round_trip_ns;
}

static void take_rail(struct cluster *cluster, struct rail *from, struct host *to,
                      const Ferry__RailResult *result, const char *failure)
{
    struct rail *partner =
        (result ? rail_named(to, result->remote_nic) : NULL) ?: partner_of(from, to);
    struct link *link = add_link(&cluster->links[TEST_REACH], from, partner);
    if (!result || !result->ok) {
        link->failure = must(strdup(result ? result->reason : failure));
        return;
    }
    note_round_trip(from, result->round_trip_ns);
    note_round_trip(partner, result->round_trip_ns);
}

static void take_pong(void *context, const Ferry__Result *result)
{
    struct ping *ping = context;
    struct tour *tour = ping->tour;
    struct host *from = tour->cluster->able[tour->from];
    size_t count = result->ping ? result->ping->n_rails : 0;
    bool passed = count;
    for (size_t i = 0; i < count; i++)
        passed &= result->ping->rails[i]->ok != 0;
    if (!passed && !ping->is_retry) {
        ping->is_retry = true;
        send_ping(ping);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        struct rail *rail = rail_named(from, result->ping->rails[i]->nic);
        if (rail)
            take_rail(tour->cluster, rail, ping->to, result->ping->rails[i], NULL);
    }
    for (size_t i = 0; !count && i < from->rail_count; i++)
        take_rail(tour->cluster, &from->rails[i], ping->to, NULL, result->failure);
    tour->failures += !passed;
    tour->successes += passed;
    free(ping);
    /* A host whose every ping fails is known by now, and each further failure takes seconds. */
    if (tour->failures < FAILURES_ENOUGH || tour->successes)
        ping_next(tour);
}

static void take_round_trips(void *host, const Ferry__Result *result)
{
    for (size_t i = 0; result->ping && i < result->ping->n_rails; i++) {
        struct rail *rail = rail_named(host, result->ping->rails[i]->nic);
        if (rail && result->ping->rails[i]->ok)
            note_round_trip(rail, result->ping->rails[i]->round_trip_ns);
    }
}

/* Each daemon had many pings at once, which may be all that held a NIC's up. */
static bool ping_outliers_again(struct cluster *cluster, size_t round)
{
    for (size_t i = 0, count = cluster->able_count; i < count; i++) {
        struct host *host = cluster->able[i];
        bool is_outlier = false;
        for (size_t j = 0; j < host->rail_count; j++)
            is_outlier |= has_long_round_trip(cluster, &host->rails[j]);
        Ferry__Order order = FERRY__ORDER__INIT;
        order.ping =
            cluster->able[(i + 1 + round % (count - 1)) % count]->report->status->peer_address;
        if (is_outlier)
            errands_send(&cluster->errands, host->address, order, take_round_trips, host);
    }
    return errands_finish(&cluster->errands);
}

bool test_reach(struct cluster *cluster)
{
    size_t count = cluster->able_count;
    struct tour *tours = must(calloc(count + 1, sizeof *tours));
    for (size_t i = 0; i < count; i++) {
        /* With an even count, the host opposite is on both of their ways. */
        size_t partners = (count - (count % 2 == 0 && i >= count / 2)) / 2;
        tours[i] = (struct tour){
            cluster, i,
            1,       cluster->call->all_pairs || partners < PARTNERS_MAX ? partners : PARTNERS_MAX,
            0,       0};
        for (size_t probes = 0; probes < PROBES_AT_ONCE; probes += cluster->able[i]->rail_count)
            ping_next(&tours[i]);
    }
    bool answered = errands_finish(&cluster->errands);
    free(tours);
    find_typical_round_trip(cluster);
    for (size_t round = 0; answered && round < QUIET_ROUNDS; round++)
        answered = ping_outliers_again(cluster, round);
    return answered;
}
