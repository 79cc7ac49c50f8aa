#include "client/rma/links.h"

#include <stdlib.h>

enum {
    /* Accepting takes the client's lock. */
    TURNS_BETWEEN_ACCEPTS = 32
};

static const enum ring_purpose purposes[LINK_KINDS] = {
    [LINK_COMMANDS] = RING_COMMANDS, [LINK_DATA] = RING_MESSAGES, [LINK_WORDS] = RING_SIGNALS};

struct peer *peer_get(struct group *group, unsigned rank)
{
    struct peer *peer = group->peers[rank];
    if (peer || !(peer = group->peers[rank] = calloc(1, sizeof *peer)))
        return peer;
    peer->rank = rank;
    for (unsigned i = 0; i < ORDERS; i++)
        peer->in.orders[i].peer = peer;
    list_append(&group->peers_in_use, &peer->in_group);
    return peer;
}

bool block_take(struct group *group, struct block *block)
{
    group->wants_blocks = !group->spare_blocks;
    if (group->wants_blocks)
        return false;
    *block = group->spare;
    group->spare.bytes += BLOCK_SIZE;
    group->spare_blocks--;
    return true;
}

static bool greet(struct group *group, struct link *link, enum link_kind kind, struct error *error)
{
    struct link_hello *hello = &group_block(group)->said[kind];
    struct buffer message = block_buffer(&group->own, hello, sizeof *hello);
    if (!link->hello) {
        *hello = (struct link_hello){ONE_SIDED_VERSION, group->rank, kind};
        return client_send(link->end, &message, &link->hello, error);
    }
    if (!client_test(link->hello, &link->is_ready, NULL, error))
        return false;
    if (link->is_ready)
        client_set_purpose(link->end, purposes[kind]);
    return true;
}

bool link_dial(struct group *group, struct link *link, const struct handle *handle,
               struct error *error)
{
    if (!link->is_dialling)
        link->attempt = *handle;
    link->is_dialling = true;
    return link->end || client_connect(group->client, group->device, &group->owner,
                                       group->traffic_class, &link->attempt, &link->end, error);
}

bool link_advance(struct group *group, struct link *link, unsigned rank, enum link_kind kind,
                  struct error *error)
{
    return link->is_ready || (link_dial(group, link, &group->handles[rank], error) &&
                              (!link->end || greet(group, link, kind, error)));
}

static struct end **place_for(struct group *group, const struct link_hello *hello,
                              struct error *error)
{
    if (hello->version != ONE_SIDED_VERSION) {
        error_set(error, ERROR_VERSION,
                  "another rank's one-sided traffic has version %u, but this plugin (" FERRY_VERSION
                  ") reads version %d; use one plugin on all ranks",
                  hello->version, ONE_SIDED_VERSION);
        return NULL;
    }
    struct peer *peer = NULL;
    if (hello->rank < group->ranks && hello->kind < LINK_WORDS &&
        !(peer = peer_get(group, hello->rank))) {
        (void)out_of_memory(error);
        return NULL;
    }
    struct end **place = hello->kind == LINK_WORDS && hello->rank == group->rank
                             ? &group->words.receiver
                         : !peer                        ? NULL
                         : hello->kind == LINK_COMMANDS ? &peer->in.commands
                                                        : &peer->in.data;
    if (place && !*place)
        return place;
    error_set(error, ERROR_USAGE,
              "rank %u of %u has an unexpected connection from a rank %u; the ranks disagree on "
              "their group",
              group->rank, group->ranks, hello->rank);
    return NULL;
}

/* Sets `is_over` once it has been placed. */
static bool hear_out(struct group *group, unsigned index, bool *is_over, struct error *error)
{
    struct newcomer *newcomer = &group->newcomers[index];
    struct link_hello *hello = &group_block(group)->heard[index];
    struct buffer message = block_buffer(&group->own, hello, sizeof *hello);
    if (!newcomer->hello) {
        *hello = (struct link_hello){0};
        client_set_purpose(newcomer->end, RING_COMMANDS);
        return client_receive(newcomer->end, &message, 1, &newcomer->hello, error);
    }
    if (!client_test(newcomer->hello, is_over, NULL, error))
        return false;
    if (!*is_over)
        return true;
    struct end **place = place_for(group, hello, error);
    if (place) {
        client_set_purpose(newcomer->end, purposes[hello->kind]);
        *place = newcomer->end;
    }
    return place;
}

/* An end that has failed stays open until the group closes, since closing may wait. */
void links_accept(struct group *group)
{
    bool may_accept = !group->turns_to_accept--;
    if (may_accept)
        group->turns_to_accept = TURNS_BETWEEN_ACCEPTS;
    for (unsigned i = 0; i < NEWCOMERS_MAX && (may_accept || group->newcomer_count); i++) {
        struct newcomer *newcomer = &group->newcomers[i];
        struct error error;
        bool is_over = false, is_sound = true;
        if (!newcomer->end && may_accept) {
            may_accept = false;
            is_sound = client_accept(group->listener, &newcomer->end, &error);
            group->newcomer_count += newcomer->end != NULL;
        }
        if (newcomer->end)
            is_sound = hear_out(group, i, &is_over, &error);
        if (!is_sound && error.code != ERROR_PEER_CLOSED && !group->has_failed)
            group_fail(group, &error);
        if (newcomer->end && (is_over || !is_sound)) {
            *newcomer = (struct newcomer){0};
            group->newcomer_count--;
            group->moves++;
        }
    }
}
