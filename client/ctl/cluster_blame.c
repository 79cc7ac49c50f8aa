#include "client/ctl/cluster_steps.h"

/* Of the median. */
#define SLOW_BELOW 0.7

enum {
    /* A NIC's shortest round trip is an outlier at this many times the median of those, if it is
     * the shortest of enough that one was undisturbed. */
    LATENCY_TIMES = 8,
    ROUND_TRIPS_NEEDED = 16,
};

bool is_slow(const struct cluster *cluster, uint64_t bits_per_second)
{
    return (double)bits_per_second < SLOW_BELOW * (double)cluster->typical_bits_per_second ||
           (double)bits_per_second < cluster->call->min_gbps * 1e9;
}

static bool is_bad(const struct cluster *cluster, enum test test, const struct link *link)
{
    return link->failure || (test == TEST_SPEED && is_slow(cluster, link->bits_per_second));
}

static struct words what_is_wrong(const struct cluster *cluster, const struct link *link)
{
    if (link->failure)
        return words("%s", link->failure);
    const struct words rate = as_bit_rate((double)link->bits_per_second);
    if ((double)link->bits_per_second < cluster->call->min_gbps * 1e9)
        return words("%s, below --min-gbps %g", rate.text, cluster->call->min_gbps);
    return words("%s, where the median is %s", rate.text,
                 as_bit_rate((double)cluster->typical_bits_per_second).text);
}

static const char *kind_of(const struct link *link)
{
    return link->failure ? "failed" : "slow";
}

static void count_links(struct cluster *cluster, enum test test)
{
    const struct links *links = &cluster->links[test];
    for (size_t i = 0; i < cluster->able_count; i++)
        for (size_t j = 0; j < cluster->able[i]->rail_count; j++)
            cluster->able[i]->rails[j].tested = cluster->able[i]->rails[j].bad = 0;
    for (const struct link *link = links->items; link < links->items + links->count; link++) {
        bool bad = is_bad(cluster, test, link);
        for (unsigned end = 0; end < 2; end++) {
            struct rail *rail = link->ends[end];
            rail->tested += !link->ends[!end]->is_blamed[test];
            rail->bad += bad && !link->ends[!end]->is_blamed[test];
            if (bad && (!rail->example[test] ||
                        link->bits_per_second > rail->example[test]->bits_per_second))
                rail->example[test] = link;
            if (!link->failure && link->bits_per_second > rail->bits_per_second)
                rail->bits_per_second = link->bits_per_second;
        }
    }
}

/* First the NICs whose every link is bad, and then those with most of the rest. */
static void blame_rails(struct cluster *cluster, enum test test)
{
    for (unsigned pass = 0; pass < 2; pass++) {
        count_links(cluster, test);
        for (size_t i = 0; i < cluster->able_count; i++)
            for (struct rail *rail = cluster->able[i]->rails;
                 rail < cluster->able[i]->rails + cluster->able[i]->rail_count; rail++)
                rail->is_blamed[test] |= rail->bad >= 2 && (pass ? 4 * rail->bad > 3 * rail->tested
                                                                 : rail->bad == rail->tested);
    }
}

static void report_rails(struct cluster *cluster, enum test test, const struct host *host)
{
    size_t blamed = 0;
    for (size_t i = 0; i < host->rail_count; i++)
        blamed += host->rails[i].is_blamed[test];
    for (const struct rail *rail = host->rails; rail < host->rails + host->rail_count; rail++) {
        const struct link *link = rail->example[test];
        if (!rail->is_blamed[test])
            continue;
        if (blamed == host->rail_count && blamed > 1) {
            add_finding(cluster, (struct finding){"node", kind_of(link), .hosts = {host}},
                        "on every NIC: %s", what_is_wrong(cluster, link).text);
            return;
        }
        add_finding(cluster, (struct finding){"nic", kind_of(link), .rails = {rail}}, "with %s: %s",
                    as_count(rail->bad, "partner").text, what_is_wrong(cluster, link).text);
    }
}

static bool is_unexplained(const struct cluster *cluster, enum test test, const struct link *link)
{
    return is_bad(cluster, test, link) && !link->ends[0]->is_blamed[test] &&
           !link->ends[1]->is_blamed[test];
}

/* The links of two hosts are tested together, and so lie together. */
static void report_pairs(struct cluster *cluster, enum test test)
{
    const struct links *links = &cluster->links[test];
    const struct link *last = links->items + links->count;
    for (const struct link *first = links->items, *end = first; first < last; first = end) {
        const struct host *a = first->ends[0]->host, *b = first->ends[1]->host;
        size_t bad = 0;
        for (; end < last && end->ends[0]->host == a && end->ends[1]->host == b; end++)
            bad += is_unexplained(cluster, test, end);
        if (bad > 1 && bad == (size_t)(end - first)) {
            add_finding(cluster, (struct finding){"pair", kind_of(first), .hosts = {a, b}},
                        "on every rail: %s", what_is_wrong(cluster, first).text);
            continue;
        }
        for (const struct link *link = first; link < end; link++)
            if (is_unexplained(cluster, test, link))
                add_finding(cluster,
                            (struct finding){"pair", kind_of(link),
                                             .rails = {link->ends[0], link->ends[1]}},
                            "%s", what_is_wrong(cluster, link).text);
    }
}

void blame(struct cluster *cluster, enum test test)
{
    if (!cluster->links[test].count)
        return;
    blame_rails(cluster, test);
    for (size_t i = 0; i < cluster->able_count; i++)
        report_rails(cluster, test, cluster->able[i]);
    report_pairs(cluster, test);
}

void find_typical_round_trip(struct cluster *cluster)
{
    size_t count = 0;
    for (size_t i = 0; i < cluster->able_count; i++)
        count += cluster->able[i]->rail_count;
    uint64_t *times = must(calloc(count + 1, sizeof *times)), *at = times;
    for (size_t i = 0; i < cluster->able_count; i++)
        for (size_t j = 0; j < cluster->able[i]->rail_count; j++)
            *at++ = cluster->able[i]->rails[j].round_trip_ns;
    cluster->typical_round_trip_ns = median_of(times, count);
    free(times);
}

bool has_long_round_trip(const struct cluster *cluster, const struct rail *rail)
{
    return rail->round_trips >= ROUND_TRIPS_NEEDED &&
           rail->round_trip_ns > LATENCY_TIMES * cluster->typical_round_trip_ns;
}

void blame_latency(struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->able_count; i++) {
        const struct host *host = cluster->able[i];
        for (const struct rail *rail = host->rails; rail < host->rails + host->rail_count; rail++)
            if (has_long_round_trip(cluster, rail) && !rail->is_blamed[TEST_SPEED] &&
                !host->was_busy)
                add_finding(cluster, (struct finding){"nic", "latency", .rails = {rail}},
                            "its shortest round trip takes %s, where the median is %s",
                            as_duration(rail->round_trip_ns).text,
                            as_duration(cluster->typical_round_trip_ns).text);
    }
}
