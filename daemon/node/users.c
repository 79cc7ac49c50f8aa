#include "daemon/node/users.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "daemon/node/events.h"

/* It exists while it holds something. */
struct user {
    struct list in_node;
    uid_t uid;
    uint64_t held[RESOURCES];
};

static struct user *find(struct node *node, uid_t uid)
{
    LIST_EACH (struct user, user, &node->users, in_node)
        if (user->uid == uid)
            return user;
    return NULL;
}

bool user_take(struct node *node, uid_t uid, enum resource resource, uint64_t amount,
               struct error *why)
{
    const struct {
        const char *key;
        uint64_t most;
    } limits[RESOURCES] = {
        {"pinned_bytes", node->settings.limits.pinned_bytes},
        {"registrations", node->settings.limits.registrations},
        {"connections", node->settings.limits.connections},
        {"fds", node->settings.limits.fds},
        {"connections", node->settings.limits.connections},
    };
    struct user *user = find(node, uid);
    uint64_t held = user ? user->held[resource] : 0, most = limits[resource].most;
    if (!amount)
        return true;
    if (amount > most || held > most - amount) {
        error_set(why, ERROR_LIMIT,
                  "user %u asked for %" PRIu64 " more while holding %" PRIu64
                  ", but limits.%s is %" PRIu64,
                  uid, amount, held, limits[resource].key, most);
        node->totals.limit_refusals++;
        events_add(node, EVENT_LIMIT, &(struct event_subject){.code = why->code}, "%s", why->text);
        return false;
    }
    if (!user) {
        user = NEW(struct user);
        user->uid = uid;
        list_append(&node->users, &user->in_node);
    }
    user->held[resource] += amount;
    return true;
}

void user_give_back(struct node *node, uid_t uid, enum resource resource, uint64_t amount)
{
    struct user *user = amount ? find(node, uid) : NULL;
    if (!user)
        return;
    assert(user->held[resource] >= amount);
    user->held[resource] -= amount;
    for (unsigned i = 0; i < RESOURCES; i++)
        if (user->held[i])
            return;
    list_remove(&user->in_node);
    free(user);
}
