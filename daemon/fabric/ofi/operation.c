/* A queue's pool of operations and packet buffers. It grows to the peak of use. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/explain.h"
#include "daemon/fabric/ofi/objects.h"

enum {
    SLAB_BUFFERS = 32,
    SLAB_SIZE = SLAB_BUFFERS * FABRIC_PACKET_MAX,
};

struct slab {
    struct list in_queue;
    char *memory;
    struct fid_mr *mr;
    struct ofi_operation operations[SLAB_BUFFERS];
};

/* Mapped, so that only the pages which packets touch take memory. Returns an errno. */
static int map_slab(struct ofi_queue *queue, struct slab *slab)
{
    slab->memory =
        mmap(NULL, SLAB_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (slab->memory == MAP_FAILED)
        return errno;
    if (!(queue->fabric->info->domain_attr->mr_mode & FI_MR_LOCAL))
        return 0;
    int status = fi_mr_reg(queue->domain, slab->memory, SLAB_SIZE, FI_SEND | FI_RECV | FI_READ, 0,
                           0, 0, &slab->mr, NULL);
    if (status)
        munmap(slab->memory, SLAB_SIZE);
    return -status;
}

static bool add_slab(struct ofi_queue *queue, struct error *why)
{
    struct slab *slab = NEW(struct slab);
    int error = map_slab(queue, slab);
    if (error) {
        explain_registration(why, queue->fabric->nic, &(struct fabric_memory){.length = SLAB_SIZE},
                             error);
        free(slab);
        return false;
    }
    for (size_t i = 0; i < SLAB_BUFFERS; i++) {
        struct ofi_operation *operation = &slab->operations[i];
        operation->buffer = slab->memory + i * FABRIC_PACKET_MAX;
        operation->descriptor = slab->mr ? fi_mr_desc(slab->mr) : NULL;
        list_append(&queue->idle_buffers, &operation->member);
    }
    list_append(&queue->slabs, &slab->in_queue);
    return true;
}

/* The one used last is the likeliest to be in the cache. */
static struct ofi_operation *take_newest(struct list *idle)
{
    struct ofi_operation *operation = CONTAINER_OF(idle->previous, struct ofi_operation, member);
    list_remove(&operation->member);
    return operation;
}

struct ofi_operation *ofi_operation_new(struct ofi_endpoint *endpoint, enum ofi_operation_kind kind,
                                        struct ofi_peer *peer, struct error *why)
{
    struct ofi_queue *queue = endpoint->queue;
    struct ofi_operation *operation;
    if (kind == OFI_WRITE)
        operation =
            list_is_empty(&queue->idle) ? NEW(struct ofi_operation) : take_newest(&queue->idle);
    else if (!list_is_empty(&queue->idle_buffers) || add_slab(queue, why))
        operation = take_newest(&queue->idle_buffers);
    else
        return NULL;

    operation->kind = kind;
    operation->endpoint = endpoint;
    operation->ep = &endpoint->outbound;
    operation->peer = peer;
    operation->is_old = false;
    if (peer) {
        operation->failures = peer->failures;
        peer->references++;
        peer->pending++;
    }
    return operation;
}

void ofi_operation_free(struct ofi_queue *queue, struct ofi_operation *operation)
{
    list_remove(&operation->member);
    list_append(operation->buffer ? &queue->idle_buffers : &queue->idle, &operation->member);
    if (operation->peer) {
        operation->peer->pending--;
        ofi_peer_put(operation->peer);
    }
}

void ofi_operation_finish(struct ofi_operation *operation, bool failed)
{
    struct ofi_queue *queue = operation->endpoint->queue;
    if (operation->kind != OFI_RECEIVE && operation->kind != OFI_SEND)
        backlog_add_done(&queue->backlog, operation->write.context, failed);
    ofi_operation_free(queue, operation);
}

void ofi_operations_destroy(struct ofi_queue *queue)
{
    LIST_EACH (struct ofi_operation, operation, &queue->idle, member)
        free(operation);
    LIST_EACH (struct slab, slab, &queue->slabs, in_queue) {
        OFI_CLOSE(slab->mr);
        munmap(slab->memory, SLAB_SIZE);
        free(slab);
    }
}
