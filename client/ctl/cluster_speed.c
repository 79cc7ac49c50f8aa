/* In a round, each host has one partner. One sends on each of its NICs in turn, and then the other.
 */
#include <string.h>

#include "client/ctl/cluster_steps.h"

enum {
    /* With three partners, a bad NIC has three bad links and each partner only one. */
    ROUNDS = 3,
    SECOND_TRY_ROUNDS = 16,
    RAILS_MAX = 64,
};

struct match {
    struct cluster *cluster;
    struct host *hosts[2];
    /* Its links, from the first host's NICs to the second's, and who sends now. */
    struct link links[RAILS_MAX];
    size_t count;
    unsigned sender;
    /* The links that the listener has taken. */
    struct link *sending[RAILS_MAX];
    size_t sending_count;
};

static void fail_link(struct link *link, const char *why)
{
    if (!link->failure)
        link->failure = must(strdup(why));
}

/* True if the order was carried out. A match that has to yield leaves no links. */
static bool was_carried_out(struct match *match, struct host *host, const Ferry__Result *result,
                            size_t count)
{
    host->was_busy |= result->busy != 0;
    if (result->n_gaugings == count && !*result->failure)
        return true;
    for (size_t i = 0; i < match->count; i++) {
        fail_link(&match->links[i], words("%s: %s", host->name, result->failure).text);
        if (result->busy)
            free(match->links[i].failure);
    }
    match->count = result->busy ? 0 : match->count;
    return false;
}

static void take_handles(void *context, const Ferry__Result *result);

static void ask_to_listen(struct match *match)
{
    Ferry__Gauging gaugings[RAILS_MAX], *list[RAILS_MAX];
    Ferry__Order order = FERRY__ORDER__INIT;
    for (order.listen = list; order.n_listen < match->count; order.n_listen++) {
        ferry__gauging__init(list[order.n_listen] = &gaugings[order.n_listen]);
        list[order.n_listen]->nic = match->links[order.n_listen].ends[!match->sender]->nic->name;
    }
    if (order.n_listen)
        errands_send(&match->cluster->errands, match->hosts[!match->sender]->address, order,
                     take_handles, match);
}

static void take_speeds(void *context, const Ferry__Result *result)
{
    struct match *match = context;
    if (!was_carried_out(match, match->hosts[match->sender], result, match->sending_count))
        return;
    for (size_t i = 0; i < match->sending_count; i++) {
        const Ferry__Gauging *gauging = result->gaugings[i];
        struct link *link = match->sending[i];
        if (*gauging->failure)
            fail_link(link, gauging->failure);
        else if (!link->bits_per_second || gauging->bits_per_second < link->bits_per_second)
            link->bits_per_second = gauging->bits_per_second;
    }
    if (!match->sender++)
        ask_to_listen(match);
}

static void take_handles(void *context, const Ferry__Result *result)
{
    struct match *match = context;
    Ferry__Gauging gaugings[RAILS_MAX], *list[RAILS_MAX];
    Ferry__Order order = FERRY__ORDER__INIT;
    if (!was_carried_out(match, match->hosts[!match->sender], result, match->count))
        return;
    order.send = list;
    for (size_t i = 0; i < match->count; i++) {
        if (*result->gaugings[i]->failure) {
            fail_link(&match->links[i], result->gaugings[i]->failure);
            continue;
        }
        ferry__gauging__init(list[order.n_send] = &gaugings[order.n_send]);
        list[order.n_send]->nic = match->links[i].ends[match->sender]->nic->name;
        list[order.n_send]->handle = result->gaugings[i]->handle;
        match->sending[order.n_send++] = &match->links[i];
    }
    match->sending_count = order.n_send;
    if (order.n_send)
        errands_send(&match->cluster->errands, match->hosts[match->sender]->address, order,
                     take_speeds, match);
}

/* A link that fails its pings would only fail again, and slowly. */
static bool is_known_to_fail(const struct cluster *cluster, const struct rail *a,
                             const struct rail *b)
{
    for (size_t i = 0; i < cluster->finding_count; i++) {
        const struct finding *found = &cluster->findings[i];
        if (found->hosts[1] &&
            ((found->hosts[0] == a->host && found->hosts[1] == b->host) ||
             (found->hosts[0] == b->host && found->hosts[1] == a->host)) &&
            (!found->rails[0] || found->rails[0] == a || found->rails[0] == b))
            return true;
    }
    return a->is_blamed[TEST_REACH] || b->is_blamed[TEST_REACH];
}

static void plan_match(struct cluster *cluster, struct match *match, struct host *a, struct host *b)
{
    struct host *more = a->rail_count >= b->rail_count ? a : b, *fewer = more == a ? b : a;
    *match = (struct match){cluster, .hosts = {more, fewer}};
    for (size_t i = 0; i < more->rail_count && i < RAILS_MAX; i++) {
        struct rail *rail = &more->rails[i], *partner = partner_of(rail, fewer);
        if (!is_known_to_fail(cluster, rail, partner))
            match->links[match->count++] = (struct link){.ends = {rail, partner}};
    }
}

static bool play(struct cluster *cluster, struct match *matches, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ask_to_listen(&matches[i]);
    return errands_finish(&cluster->errands);
}

/* The circle method of a round-robin tournament. With an odd count, one host sits out. */
static bool play_round(struct cluster *cluster, struct match *matches, size_t round)
{
    size_t seats = cluster->able_count + cluster->able_count % 2, circle = seats - 1, count = 0;
    for (size_t i = 0; i < seats / 2; i++) {
        size_t a = (round + i) % circle, b = i ? (round + circle - i) % circle : circle;
        if (b < cluster->able_count)
            plan_match(cluster, &matches[count++], cluster->able[a], cluster->able[b]);
    }
    bool answered = play(cluster, matches, count);
    for (const struct match *match = matches; match < matches + count; match++)
        for (size_t i = 0; i < match->count; i++)
            *add_link(&cluster->links[TEST_SPEED], NULL, NULL) = match->links[i];
    return answered;
}

static void find_typical(struct cluster *cluster)
{
    const struct links *links = &cluster->links[TEST_SPEED];
    uint64_t *rates = must(calloc(links->count + 1, sizeof *rates));
    for (size_t i = 0; i < links->count; i++)
        rates[i] = links->items[i].failure ? 0 : links->items[i].bits_per_second;
    cluster->typical_bits_per_second = median_of(rates, links->count);
    free(rates);
}

static void keep_better(struct link *link, struct link *again)
{
    if (!again->failure && (link->failure || again->bits_per_second > link->bits_per_second)) {
        free(link->failure);
        *link = *again;
    } else {
        free(again->failure);
    }
}

/* One round for some of the outliers that have not had their second try. Returns how many. */
static size_t plan_second_tries(struct cluster *cluster, struct match *matches, struct link **tried,
                                bool *has_had_it)
{
    struct links *links = &cluster->links[TEST_SPEED];
    bool *is_taken = must(calloc(cluster->count, sizeof *is_taken));
    size_t count = 0;
    for (size_t i = 0; i < links->count; i++) {
        struct link *link = &links->items[i];
        struct host *a = link->ends[0]->host, *b = link->ends[1]->host;
        bool is_outlier = link->failure || is_slow(cluster, link->bits_per_second);
        if (!is_outlier || has_had_it[i] || is_taken[a - cluster->hosts] ||
            is_taken[b - cluster->hosts])
            continue;
        has_had_it[i] = is_taken[a - cluster->hosts] = is_taken[b - cluster->hosts] = true;
        tried[count] = link;
        matches[count++] =
            (struct match){cluster, {a, b}, {{.ends = {link->ends[0], link->ends[1]}}}, .count = 1};
    }
    free(is_taken);
    return count;
}

/* Something else may have held a link up for a moment, so its better result counts. */
static bool try_outliers_again(struct cluster *cluster, struct match *matches)
{
    struct link **tried = must(calloc(cluster->able_count, sizeof(struct link *)));
    bool *has_had_it = must(calloc(cluster->links[TEST_SPEED].count + 1, sizeof *has_had_it));
    bool answered = true;
    for (size_t round = 0, count; answered && round < SECOND_TRY_ROUNDS &&
                                  (count = plan_second_tries(cluster, matches, tried, has_had_it));
         round++) {
        show_progress(cluster, "trying %s again", as_count(count, "slow link").text);
        answered = play(cluster, matches, count);
        for (size_t i = 0; i < count; i++)
            if (matches[i].count)
                keep_better(tried[i], matches[i].links);
    }
    free(has_had_it);
    free(tried);
    return answered;
}

bool test_speed(struct cluster *cluster)
{
    size_t all = cluster->able_count - 1 + cluster->able_count % 2;
    /* One more makes up for the round that a host sits out. */
    size_t usual = ROUNDS + cluster->able_count % 2;
    size_t rounds = cluster->call->all_pairs || all < usual ? all : usual;
    struct match *matches = must(calloc(cluster->able_count, sizeof *matches));
    bool answered = true;
    for (size_t round = 0; answered && round < rounds; round++) {
        show_progress(cluster, "measuring bandwidth, round %zu of %zu", round + 1, rounds);
        /* Spread out, so that a host's partners are not all in one rack. */
        answered = play_round(cluster, matches, round * all / rounds);
    }
    find_typical(cluster);
    answered = answered && try_outliers_again(cluster, matches);
    find_typical(cluster);
    free(matches);
    return answered;
}
