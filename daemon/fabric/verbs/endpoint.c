/* The receive queue and packet buffers that a client's links on one worker share. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/explain.h"
#include "daemon/fabric/verbs/objects.h"

enum {
    /* NCCL has eight messages under way on a connection, and each takes up to two. */
    RECEIVES_PER_LINK = 16,
    BLOCKS_MAX = 32,
};

static unsigned most_blocks(const struct verbs_endpoint *endpoint)
{
    unsigned fit = (unsigned)endpoint->cq->context->attributes.max_srq_wr / VERBS_BLOCK_RECEIVES;
    return fit < BLOCKS_MAX ? fit : BLOCKS_MAX;
}

struct fabric_endpoint *verbs_endpoint_open(struct fabric_queue *base, struct fabric_domain *domain,
                                            struct error *why)
{
    struct verbs_queue *queue = VERBS_QUEUE(base);
    if (!queue->endpoints)
        verbs_queue_renew(queue);
    if (queue->receive_room < VERBS_BLOCK_RECEIVES) {
        error_set(why, ERROR_NIC, "%s: a worker's completion queue has no room for another job",
                  queue->port->name);
        ledger_explain(&queue->port->device->queue_pairs, why);
        return NULL;
    }
    struct verbs_endpoint *endpoint = NEW(struct verbs_endpoint);
    *endpoint = (struct verbs_endpoint){.base.queue = base,
                                        .queue = queue,
                                        .domain = VERBS_DOMAIN(domain),
                                        .cq = queue->cq,
                                        .lock = PTHREAD_MUTEX_INITIALIZER,
                                        .blocks_promised = 1};
    queue->endpoints++;
    queue->receive_room -= VERBS_BLOCK_RECEIVES;
    return &endpoint->base;
}

unsigned verbs_endpoint_promise_blocks(struct verbs_endpoint *endpoint)
{
    struct verbs_queue *queue = endpoint->queue;
    /* The last of the completion queue is kept for other jobs' first blocks. */
    bool has_room = queue->receive_room >= (unsigned)queue->cq->size / 4 + VERBS_BLOCK_RECEIVES;
    if (has_room && endpoint->blocks_promised < most_blocks(endpoint) &&
        endpoint->link_count * RECEIVES_PER_LINK >
            endpoint->blocks_promised * VERBS_BLOCK_RECEIVES) {
        endpoint->blocks_promised++;
        queue->receive_room -= VERBS_BLOCK_RECEIVES;
    }
    return endpoint->blocks_promised;
}

static bool make_buffers(const struct verbs_endpoint *endpoint, struct verbs_buffers *buffers,
                         size_t count, struct error *why)
{
    size_t size = count * FABRIC_PACKET_MAX;
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ibv_mr *mr = bytes == MAP_FAILED
                            ? NULL
                            : ibv_reg_mr_iova2(endpoint->pd->verbs, bytes, size, (uintptr_t)bytes,
                                               IBV_ACCESS_LOCAL_WRITE);
    if (mr) {
        *buffers = (struct verbs_buffers){bytes, size, mr};
        return true;
    }
    explain_registration(why, endpoint->queue->port->name, &(struct fabric_memory){.length = size},
                         errno);
    if (bytes != MAP_FAILED)
        munmap(bytes, size);
    return false;
}

static void free_buffers(const struct verbs_buffers *buffers)
{
    if (!buffers->mr)
        return;
    ibv_dereg_mr(buffers->mr);
    munmap(buffers->bytes, buffers->size);
}

static bool make_block(struct verbs_endpoint *endpoint, struct list *made, struct error *why)
{
    struct verbs_buffers buffers;
    if (!make_buffers(endpoint, &buffers, VERBS_BLOCK_RECEIVES, why))
        return false;
    struct verbs_block *block = NEW(struct verbs_block);
    block->buffers = buffers;
    for (size_t i = 0; i < VERBS_BLOCK_RECEIVES; i++)
        block->receives[i] =
            (struct verbs_receive){VERBS_RECEIVE, buffers.mr->lkey, .endpoint = endpoint,
                                   .buffer = buffers.bytes + i * FABRIC_PACKET_MAX};
    list_append(made, &block->member);
    endpoint->blocks_made++;
    return true;
}

/* It cannot be resized, so it has slots for every block that may come. */
static bool make_srq(struct verbs_endpoint *endpoint, struct error *why)
{
    struct ibv_srq_init_attr attributes = {
        .attr = {.max_wr = most_blocks(endpoint) * VERBS_BLOCK_RECEIVES, .max_sge = 1}};
    endpoint->srq = ibv_create_srq(endpoint->pd->verbs, &attributes);
    return endpoint->srq ||
           verbs_cannot_create(endpoint->queue->port, "a shared receive queue", why);
}

bool verbs_endpoint_create(struct verbs_endpoint *endpoint, unsigned blocks, struct list *made,
                           struct error *why)
{
    pthread_mutex_lock(&endpoint->lock);
    if (!endpoint->pd)
        endpoint->pd = verbs_domain_take_pd(endpoint->domain, endpoint->cq->context, why);
    bool ready = endpoint->pd && (endpoint->srq || make_srq(endpoint, why)) &&
                 (endpoint->outgoing.mr ||
                  make_buffers(endpoint, &endpoint->outgoing, VERBS_SEND_BUFFERS + 1, why)) &&
                 (endpoint->blocks_made || make_block(endpoint, made, why));
    /* Without further blocks, senders only have to wait at times. */
    struct error ignored;
    while (ready && endpoint->blocks_made < blocks && make_block(endpoint, made, &ignored))
        continue;
    pthread_mutex_unlock(&endpoint->lock);
    return ready;
}

void verbs_endpoint_add_blocks(struct verbs_endpoint *endpoint, struct list *made)
{
    while (!list_is_empty(made)) {
        struct verbs_block *block = LIST_POP(made, struct verbs_block, member);
        list_append(&endpoint->blocks, &block->member);
        for (size_t i = 0; i < VERBS_BLOCK_RECEIVES; i++)
            list_append(&endpoint->queue->spent, &block->receives[i].in_spent);
    }
}

static void destroy(struct verbs_command *command)
{
    struct verbs_endpoint *endpoint = CONTAINER_OF(command, struct verbs_endpoint, command);
    if (endpoint->srq)
        ibv_destroy_srq(endpoint->srq);
    LIST_EACH (struct verbs_block, block, &endpoint->blocks, member) {
        free_buffers(&block->buffers);
        free(block);
    }
    free_buffers(&endpoint->outgoing);
    verbs_pd_release(endpoint->pd);
    free(endpoint);
}

/* Its links are gone, so no completion can name its receives. */
void verbs_endpoint_close(struct fabric_endpoint *base)
{
    struct verbs_endpoint *endpoint = VERBS_ENDPOINT(base);
    struct verbs_queue *queue = endpoint->queue;
    LIST_EACH (struct verbs_block, block, &endpoint->blocks, member) {
        for (size_t i = 0; i < VERBS_BLOCK_RECEIVES; i++)
            list_remove(&block->receives[i].in_spent);
        backlog_withdraw_packets(&queue->backlog, block->buffers.bytes, block->buffers.size);
    }
    queue->endpoints--;
    queue->receive_room += endpoint->blocks_promised * VERBS_BLOCK_RECEIVES;
    verbs_command_submit(&endpoint->command, destroy);
}
