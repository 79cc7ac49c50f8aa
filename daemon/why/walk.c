#include "daemon/why/walk.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/verdict/verdict.h"
#include "daemon/why/kin.h"
#include "daemon/why/tell.h"
#include "daemon/why/view.h"
#include "daemon/why/waiting.h"

#define WALK_TIME (3 * SECOND)
/* A daemon sends its own Views at once, so one that has said nothing by then is silent. */
#define FIRST_ANSWER_TIME SECOND
/* For how long after its deadline an automatic walk's verdict may come. */
#define TELL_TIME (2 * SECOND)
#define WALK_TICK (20 * MILLISECOND)

enum {
    WALKS_PER_USER = 32,
    PROOFS_MAX = KIN_MAX,
    /* Of the Views that all of a node's walks hold, or have passed on. */
    WALK_BYTES_MAX = 32 << 20,
    VERDICT_SIZE_MAX = 16 << 10,
};

/* A peer that was asked. */
struct branch {
    struct walk *walk;
    struct list in_walk;
    uint64_t ticket, channel;
    bool has_found, is_over;
    /* Needed only for the asking. */
    Ferry__Walk *request;
};

enum walk_state {
    WALK_ASKING,
    /* Another thread owns `scratch` and `findings`. */
    WALK_JUDGING,
    WALK_AWAITING_TELL,
    WALK_OVER,
};

struct walk {
    struct node *node;
    struct list in_node, branches;
    enum walk_state state;
    uint64_t id, began_at, deadline;
    uid_t uid;
    bool automatic, outranked;
    /* Who asked: a peer, a client, or for a stall neither. */
    uint64_t channel, ticket;
    struct local_client *client;
    uint64_t jobs[KIN_MAX];
    unsigned job_count, open_branches;
    size_t bytes;

    struct scratch scratch;
    struct findings findings;
    struct work_item item;
    Ferry__Verdict *verdict;
};

static struct job *find_job(struct node *node, uint64_t id)
{
    LIST_EACH (struct job, job, &node->jobs, in_node)
        if (job->id == id)
            return job;
    return NULL;
}

#define SEND(node, channel, kind, field, body)                                               \
    send_on(node, channel,                                                                   \
            &(Ferry__PeerMessage){PROTOBUF_C_MESSAGE_INIT(&ferry__peer_message__descriptor), \
                                  .kind_case = FERRY__PEER_MESSAGE__KIND_##kind, .field = (body)})

static void send_on(struct node *node, uint64_t channel, const Ferry__PeerMessage *message)
{
    struct peer *peer = map_get(&node->channels, channel);
    if (peer)
        peer_send(peer, message);
}

static void send_return(struct node *node, uint64_t channel, uint64_t ticket, bool cut_short,
                        bool outranked)
{
    Ferry__Return back = FERRY__RETURN__INIT;
    back.ticket = ticket;
    back.cut_short = cut_short;
    back.outranked = outranked;
    SEND(node, channel, BACK, back, &back);
}

static void take_view(struct walk *walk, ProtobufCBinaryData view)
{
    /* What it costs beside its bytes, so that empty ones are not free. */
    size_t size = view.len + 64;
    if (walk->node->walk_bytes + size > WALK_BYTES_MAX) {
        walk->findings.cut_short = true;
        return;
    }
    walk->node->walk_bytes += size;
    walk->bytes += size;
    Ferry__Find find = FERRY__FIND__INIT;
    find.ticket = walk->ticket;
    find.view = view;
    if (walk->channel)
        SEND(walk->node, walk->channel, FIND, find, &find);
    else
        findings_add(&walk->findings, &walk->scratch, view);
}

static struct branch *new_branch(struct walk *walk, const struct peer *peer,
                                 struct scratch *scratch)
{
    struct branch *branch = NEW(struct branch);
    uint64_t left = (walk->deadline - walk->began_at) / MILLISECOND;
    *branch = (struct branch){.walk = walk, .channel = peer->serial};
    do
        branch->ticket = node_random(walk->node);
    while (map_get(&walk->node->tickets, branch->ticket));
    map_put(&walk->node->tickets, branch->ticket, branch);
    list_append(&walk->branches, &branch->in_walk);
    walk->open_branches++;

    branch->request = SCRATCH_NEW(scratch, walk);
    branch->request->id = walk->id;
    branch->request->ticket = branch->ticket;
    branch->request->automatic = walk->automatic;
    branch->request->time_left_ms = left ? (uint32_t)left - 1 : 0;
    branch->request->proofs = scratch_alloc(scratch, PROOFS_MAX, sizeof(Ferry__Proof *));
    return branch;
}

/* One Walk for each channel, with a proof for each process at its other end. */
struct asking {
    struct scratch scratch;
    struct map branches, proven;
};

static void add_proof(struct walk *walk, struct asking *asking, struct connection *connection)
{
    struct peer *peer = connection->peer;
    if (!peer_answers(peer) || peer->version < 2 || !connection->peer_key)
        return;
    /* The peer may have let go of one that is over, so that stands for no other. */
    uint64_t key = (connection->peer_key + peer->serial) ?: 1;
    if (map_get(&asking->proven, key))
        return;
    if (!connection->teardown)
        map_put(&asking->proven, key, connection);
    struct branch *branch = map_get(&asking->branches, peer->serial);
    if (!branch)
        map_put(&asking->branches, peer->serial, branch = new_branch(walk, peer, &asking->scratch));
    Ferry__Walk *request = branch->request;
    if (request->n_proofs == PROOFS_MAX)
        return;
    Ferry__Proof *proof = request->proofs[request->n_proofs++] =
        SCRATCH_NEW(&asking->scratch, proof);
    proof->token = (ProtobufCBinaryData){TOKEN_SIZE, connection->token};
    proof->nonce = connection->nonce;
    proof->sends = connection->sends;
}

static void look_and_ask(struct walk *walk, const struct kin *kin)
{
    struct asking asking = {0};
    struct nic_use use;
    nic_use_measure(&use, walk->node, walk->id);
    for (unsigned i = 0; i < kin->count; i++) {
        struct job *job = kin->jobs[i];
        walk->jobs[walk->job_count++] = job->id;
        if (walk->automatic)
            job->stall.walk_at = walk->deadline + TELL_TIME;
        take_view(walk, view_pack(&asking.scratch, job, &use));
        LIST_EACH (struct connection, connection, &job->connections, in_job)
            add_proof(walk, &asking, connection);
    }
    LIST_EACH (struct branch, branch, &walk->branches, in_walk) {
        SEND(walk->node, branch->channel, WALK, walk, branch->request);
        branch->request = NULL;
    }
    free(asking.branches.entries);
    free(asking.proven.entries);
    scratch_clear(&asking.scratch);
}

static bool has_room(struct node *node, uid_t uid)
{
    unsigned count = 0;
    LIST_EACH (struct walk, walk, &node->walks, in_node)
        count += walk->uid == uid;
    return count < WALKS_PER_USER && !node->stopping;
}

static struct walk *begin(struct kin *kin, const struct walk *shape, uint64_t time)
{
    struct walk *walk = alloc_copy(shape, sizeof *walk);
    struct node *node = walk->node = kin->jobs[0]->node;
    walk->id = kin->walk;
    walk->uid = kin->jobs[0]->owner.uid;
    walk->began_at = node_now(node);
    walk->deadline = walk->began_at + time;
    list_append(&node->walks, &walk->in_node);
    kin_complete(kin, node);
    walk->findings.cut_short = kin->overflowed;
    look_and_ask(walk, kin);
    return walk;
}

static struct walk *begin_at(struct job *job, bool automatic)
{
    struct kin kin = {.walk = node_random(job->node)};
    if (has_room(job->node, job->owner.uid))
        kin_add(&kin, job);
    return kin.count ? begin(&kin, &(struct walk){.automatic = automatic}, WALK_TIME) : NULL;
}

bool walk_for_client(struct local_client *client, uint64_t job_id, struct error *why)
{
    struct job *job = find_job(client->node, job_id);
    if (!job || job_is_ending(job) || (!client->is_admin && job->owner.uid != client->uid))
        return failed(why, ERROR_BAD_REQUEST, "job %" PRIu64 " is not running here", job_id);
    struct walk *walk = begin_at(job, false);
    if (!walk)
        return failed(why, ERROR_LIMIT,
                      "%d questions about this user's jobs are under way; ask again in a moment",
                      WALKS_PER_USER);
    local_client_hold(client, &walk->client);
    return true;
}

void walk_for_stall(struct job *job)
{
    begin_at(job, true);
}

/* Every node of a stalled job starts a walk at about the same time, and one is enough. */
static bool is_outranked(const struct job *job, uint64_t id)
{
    LIST_EACH (struct walk, walk, &job->node->walks, in_node)
        if (walk->automatic && walk->id > id && job_has_seen_walk(job, walk->id))
            return true;
    return false;
}

static struct job *proven_job(struct peer *peer, const Ferry__Proof *proof)
{
    struct connection *connection =
        proof->token.len == TOKEN_SIZE && proof->nonce
            ? connection_find(peer->node, !proof->sends, proof->token.data, proof->nonce)
            : NULL;
    return connection && connection->peer == peer && !connection->probe ? connection->job : NULL;
}

static void take_walk(struct peer *peer, const Ferry__Walk *request)
{
    struct kin kin = {.walk = request->id};
    uint64_t time = request->time_left_ms * MILLISECOND;
    bool outranked = false, refused = false;
    for (size_t i = 0; i < request->n_proofs && i < PROOFS_MAX && !outranked; i++) {
        struct job *job = proven_job(peer, request->proofs[i]);
        if (!job || job_has_seen_walk(job, kin.walk))
            continue;
        outranked = request->automatic && is_outranked(job, kin.walk);
        refused |= !time || !has_room(peer->node, job->owner.uid);
        if (!outranked && !refused)
            kin_add(&kin, job);
    }
    if (!kin.count || outranked || refused)
        send_return(peer->node, peer->serial, request->ticket, refused, outranked);
    else
        begin(&kin,
              &(struct walk){.automatic = request->automatic,
                             .channel = peer->serial,
                             .ticket = request->ticket},
              time < WALK_TIME ? time : WALK_TIME);
}

static void end_branch(struct branch *branch)
{
    if (branch->is_over)
        return;
    branch->is_over = true;
    branch->walk->open_branches--;
    map_remove(&branch->walk->node->tickets, branch->ticket);
}

static struct branch *branch_of(struct peer *peer, uint64_t ticket)
{
    struct branch *branch = ticket ? map_get(&peer->node->tickets, ticket) : NULL;
    return branch && branch->channel == peer->serial ? branch : NULL;
}

static void take_find(struct peer *peer, const Ferry__Find *find)
{
    struct branch *branch = branch_of(peer, find->ticket);
    if (!branch)
        return;
    branch->has_found = true;
    take_view(branch->walk, find->view);
}

static void take_return(struct peer *peer, const Ferry__Return *back)
{
    struct branch *branch = branch_of(peer, back->ticket);
    if (!branch)
        return;
    branch->walk->findings.cut_short |= back->cut_short;
    branch->walk->outranked |= back->outranked;
    end_branch(branch);
}

static void spread(struct walk *walk, Ferry__Verdict *verdict)
{
    Ferry__Tell tell = FERRY__TELL__INIT;
    tell.verdict = verdict;
    LIST_EACH (struct branch, branch, &walk->branches, in_walk) {
        tell.ticket = branch->ticket;
        if (branch->has_found)
            SEND(walk->node, branch->channel, TELL, tell, &tell);
    }
    for (unsigned i = 0; i < walk->job_count; i++) {
        struct job *job = find_job(walk->node, walk->jobs[i]);
        if (job && walk->node->settings.waits.stall)
            tell_of_stall(job, verdict);
    }
}

static void take_tell(struct peer *peer, const Ferry__Tell *tell)
{
    if (!tell->verdict || ferry__verdict__get_packed_size(tell->verdict) > VERDICT_SIZE_MAX)
        return;
    LIST_EACH (struct walk, walk, &peer->node->walks, in_node) {
        if (walk->state != WALK_AWAITING_TELL || walk->channel != peer->serial ||
            walk->ticket != tell->ticket)
            continue;
        spread(walk, tell->verdict);
        walk->state = WALK_OVER;
    }
}

bool walk_receive(struct peer *peer, const Ferry__PeerMessage *message)
{
    if (message->kind_case == FERRY__PEER_MESSAGE__KIND_WALK)
        take_walk(peer, message->walk);
    else if (message->kind_case == FERRY__PEER_MESSAGE__KIND_FIND)
        take_find(peer, message->find);
    else if (message->kind_case == FERRY__PEER_MESSAGE__KIND_BACK)
        take_return(peer, message->back);
    else if (message->kind_case == FERRY__PEER_MESSAGE__KIND_TELL)
        take_tell(peer, message->tell);
    else
        return false;
    return true;
}

static void judge(struct work_item *item)
{
    struct walk *walk = CONTAINER_OF(item, struct walk, item);
    walk->verdict = verdict_reach(&walk->findings, &walk->scratch);
}

static void give_verdict(struct work_item *item)
{
    struct walk *walk = CONTAINER_OF(item, struct walk, item);
    Ferry__Verdict *verdict = walk->verdict;
    walk->state = WALK_OVER;
    verdict->unix_ms = unix_time_ms();
    if (walk->automatic && strcmp(verdict->verdict, "ok") != 0)
        spread(walk, verdict);
    if (!walk->client)
        return;
    Ferry__Reply reply = FERRY__REPLY__INIT;
    verdict->n_jobs = walk->job_count;
    verdict->jobs = walk->jobs;
    reply.kind_case = FERRY__REPLY__KIND_VERDICT;
    reply.verdict = verdict;
    local_client_reply(walk->client, &reply, -1);
    local_client_release(walk->client);
}

static void finish_asking(struct walk *walk)
{
    struct node *node = walk->node;
    if (walk->channel) {
        send_return(node, walk->channel, walk->ticket, walk->findings.cut_short, walk->outranked);
        walk->state = walk->automatic && !walk->outranked ? WALK_AWAITING_TELL : WALK_OVER;
    } else if (walk->automatic ? walk->outranked || node->stopping : !walk->client) {
        walk->state = WALK_OVER;
    } else {
        walk->findings.stuck_ms = stuck_after(node) / MILLISECOND;
        walk->state = WALK_JUDGING;
        walk->item = (struct work_item){judge, give_verdict, &walk->uid};
        node->platform->offload(node->platform, &walk->item);
    }
}

static void check_branches(struct walk *walk, uint64_t now)
{
    LIST_EACH (struct branch, branch, &walk->branches, in_walk) {
        if (branch->is_over ||
            (now < walk->deadline && map_get(&walk->node->channels, branch->channel) &&
             (branch->has_found || now < walk->began_at + FIRST_ANSWER_TIME)))
            continue;
        walk->findings.cut_short |= branch->has_found;
        end_branch(branch);
    }
}

static void walk_free(struct walk *walk)
{
    assert(!walk->open_branches && !walk->client);
    while (!list_is_empty(&walk->branches))
        free(LIST_POP(&walk->branches, struct branch, in_walk));
    walk->node->walk_bytes -= walk->bytes;
    list_remove(&walk->in_node);
    scratch_clear(&walk->scratch);
    free(walk);
}

uint64_t walks_run(struct node *node)
{
    uint64_t now = node_now(node), next = NEVER;
    LIST_EACH (struct walk, walk, &node->walks, in_node) {
        if (walk->state == WALK_ASKING)
            check_branches(walk, now);
        if (walk->state == WALK_ASKING && !walk->open_branches)
            finish_asking(walk);
        if (walk->state == WALK_ASKING)
            next = now + WALK_TICK;
        else if (walk->state == WALK_OVER || (walk->state == WALK_AWAITING_TELL &&
                                              (node->stopping || now > walk->deadline + TELL_TIME)))
            walk_free(walk);
    }
    return next;
}
