#include "daemon/node/lacks.h"

#include "daemon/node/events.h"

static const char *const endings[LACKS] = {
    [LACK_FDS] = "ferryd has enough file descriptors again",
    [LACK_MEMORY] = "ferryd has enough memory again",
    [LACK_LOCKED_MEMORY] = "ferryd has enough locked memory again",
    [LACK_DISK] = "the runtime directory can be written again",
    [LACK_MAPPING_HELPER] = "the mapping helper works again",
};

void lack_set(struct node *node, enum lack lack, const struct error *why)
{
    bool lacked = node->lacks[lack].code;
    node->lacks[lack] = *why;
    if (why->code && !lacked)
        events_add(node, EVENT_LACK, &(struct event_subject){.code = why->code}, "%s", why->text);
    else if (!why->code && lacked)
        events_add(node, EVENT_LACK_OVER, &(struct event_subject){0}, "%s", endings[lack]);
}

const struct error *lack_of_fds(struct node *node)
{
    if (node->platform->count_fds)
        node->platform->count_fds(node->platform);
    node->fds_counted_at = node_now(node);
    return node->lacks[LACK_FDS].code ? &node->lacks[LACK_FDS] : NULL;
}

void lacks_explain(struct node *node, struct error *error)
{
    if (error->code == ERROR_LIMIT ||
        (error_failure(error->code) != FAILURE_SYSTEM && error->code != ERROR_NO_RECOVERY))
        return;
    /* Thousands of connections may fail at once. */
    if (node_now(node) - node->fds_counted_at >= MILLISECOND)
        lack_of_fds(node);
    const struct error *lack = NULL;
    for (enum lack other = LACK_FDS; !lack && other <= LACK_LOCKED_MEMORY; other++)
        lack = node->lacks[other].code ? &node->lacks[other] : NULL;
    if (lack)
        error_reword(error, "%.400s; %s", error->text, lack->text);
}
