#include "daemon/node/local_client.h"

#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "daemon/node/lacks.h"
#include "daemon/node/users.h"

enum {
    /* Its socket and its pidfd. */
    CLIENT_FDS = 2
};

void local_client_reply(const struct local_client *client, const Ferry__Reply *reply, int fd)
{
    client->node->platform->send(client->channel, &reply->base, fd);
}

void local_client_refuse(const struct local_client *client, const char *why)
{
    Ferry__Reply reply = FERRY__REPLY__INIT;
    reply.kind_case = FERRY__REPLY__KIND_ERROR;
    reply.error = (char *)why;
    client->node->platform->send(client->channel, &reply.base, -1);
}

/* An operator must get through even when the same user's jobs have used everything up. */
static unsigned charged_fds(const struct local_client *client)
{
    return client->is_admin ? 0 : CLIENT_FDS;
}

struct local_client *local_client_new(const struct local_client *who)
{
    struct error why;
    if (user_take(who->node, who->uid, RESOURCE_FDS, charged_fds(who), &why))
        return alloc_copy(who, sizeof *who);
    local_client_refuse(who, why.text);
    who->node->platform->hang_up(who->channel);
    return NULL;
}

/* What is left is kept for the jobs that run already. */
bool local_client_has_room(const struct local_client *client, bool resuming, struct error *why)
{
    const struct error *lack = lack_of_fds(client->node);
    if (client->is_on_reserve || (lack && !resuming))
        return failed(why, ERROR_JOB_REFUSED, "%s",
                      lack ? lack->text : "ferryd was short of file descriptors");
    return true;
}

void local_client_hold(struct local_client *client, struct local_client **at)
{
    assert(!client->awaited_at);
    *at = client;
    client->awaited_at = at;
    client->node->platform->pause(client->channel, true);
}

void local_client_release(struct local_client *client)
{
    *client->awaited_at = NULL;
    client->awaited_at = NULL;
    client->node->platform->pause(client->channel, false);
}

void local_client_close(struct local_client *client, const char *why)
{
    assert(!list_is_linked(&client->in_closed));
    if (why)
        local_client_refuse(client, why);
    if (client->awaited_at)
        *client->awaited_at = NULL;
    client->node->platform->hang_up(client->channel);
    user_give_back(client->node, client->uid, RESOURCE_FDS, charged_fds(client));
    list_append(&client->node->closed_clients, &client->in_closed);
}

void local_clients_free_closed(struct node *node)
{
    while (!list_is_empty(&node->closed_clients))
        free(LIST_POP(&node->closed_clients, struct local_client, in_closed));
}
