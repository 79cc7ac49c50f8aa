/* The back end on one interface, with the objects that need no socket. */
#include <net/if.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "daemon/fabric/ofi/library.h"
#include "daemon/fabric/tcp/legacy.h"

static bool refresh(struct fabric *fabric, struct nic_info *info)
{
    (void)fabric;
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%.15s", info->device);
    info->up = ioctl(fd, SIOCGIFFLAGS, &request) == 0 && (request.ifr_flags & IFF_RUNNING);
    close(fd);
    return false;
}

static void close_fabric(struct fabric *base)
{
    struct tcp_fabric *fabric = TCP_FABRIC(base);
    if (fabric->legacy)
        fabric->legacy->ops->close(fabric->legacy);
    pthread_mutex_destroy(&fabric->lock);
    free(fabric);
}

/* It only tells one client's memory from another's. */
static struct fabric_domain *domain_open(struct fabric *fabric, const char *holder,
                                         struct error *why)
{
    (void)holder, (void)why;
    return alloc_copy(&(struct fabric_domain){fabric}, sizeof(struct fabric_domain));
}

static void domain_close(struct fabric_domain *domain)
{
    free(domain);
}

static void mr_close(struct fabric_mr *base)
{
    struct tcp_mr *mr = TCP_MR(base);
    legacy_deregister(mr);
    map_remove(&mr->queue->mrs, base->key);
    list_remove(&mr->in_queue);
    free(mr);
}

static bool can_register(const struct tcp_queue *queue, const struct fabric_memory *memory,
                         struct error *why)
{
    const char *nic = queue->fabric->nic.name;
    if (memory->kind != FABRIC_MEMORY_HOST)
        return failed(why, ERROR_REGISTRATION, "%s: TCP cannot reach GPU memory", nic);
    return (memory->proposed_key && !map_get(&queue->mrs, memory->proposed_key)) ||
           failed(why, ERROR_REGISTRATION, "%s: the key for a registration is taken", nic);
}

static struct fabric_mr *mr_open(struct fabric_domain *domain, struct fabric_queue *base,
                                 const struct fabric_memory *memory, struct error *why)
{
    struct tcp_queue *queue = TCP_QUEUE(base);
    if (!can_register(queue, memory, why))
        return NULL;
    struct tcp_mr *mr = NEW(struct tcp_mr);
    *mr = (struct tcp_mr){.base = {.fabric = domain->fabric, .key = memory->proposed_key},
                          .queue = queue,
                          .domain = domain,
                          .memory = *memory};
    map_put(&queue->mrs, mr->base.key, mr);
    list_append(&queue->all_mrs, &mr->in_queue);
    if (legacy_register(mr, why))
        return &mr->base;
    mr_close(&mr->base);
    return NULL;
}

static struct fabric_endpoint *endpoint_open(struct fabric_queue *queue,
                                             struct fabric_domain *domain, struct error *why)
{
    (void)why;
    struct tcp_endpoint *endpoint = NEW(struct tcp_endpoint);
    endpoint->base.queue = queue;
    endpoint->domain = domain;
    return &endpoint->base;
}

/* Only libfabric's links leave writes behind. */
static void endpoint_cancel(struct fabric_endpoint *base)
{
    if (TCP_ENDPOINT(base)->legacy)
        legacy_ops(TCP_QUEUE(base->queue))->endpoint_cancel(TCP_ENDPOINT(base)->legacy);
}

static void endpoint_close(struct fabric_endpoint *base)
{
    assert(!TCP_ENDPOINT(base)->legacy);
    free(TCP_ENDPOINT(base));
}

static const struct fabric_ops ops = {
    .refresh = refresh,
    .close = close_fabric,
    .load_legacy = legacy_load,
    .domain_open = domain_open,
    .domain_close = domain_close,
    .mr_open = mr_open,
    .mr_close = mr_close,
    .queue_open = tcp_queue_open,
    .queue_close = tcp_queue_close,
    .submit = tcp_submit,
    .poll = tcp_poll,
    .arm = tcp_arm,
    .endpoint_open = endpoint_open,
    .endpoint_cancel = endpoint_cancel,
    .endpoint_close = endpoint_close,
    .link_open = tcp_link_open,
    .link_connect = tcp_link_connect,
    .link_close = tcp_link_close,
    .send = tcp_send,
    .write = tcp_write,
    .flush = tcp_flush,
};

struct fabric *tcp_open(const struct nic_info *nic)
{
    struct tcp_fabric *fabric = NEW(struct tcp_fabric);
    fabric->base = (struct fabric){.ops = &ops,
                                   .traits = {.backend = "tcp",
                                              .order = ORDER_LL,
                                              .cpu_bound = true,
                                              .registers_on_worker = true,
                                              .long_packets = true,
                                              .tells_lengths = true,
                                              .max_write = STREAM_WRITE_MAX},
                                   .event_fd = -1};
    fabric->nic = *nic;
    pthread_mutex_init(&fabric->lock, NULL);
    ofi_set_environment();
    return &fabric->base;
}

void tcp_advertise(struct fabric *fabric, const struct socket_address *address)
{
    TCP_FABRIC(fabric)->advertised = *address;
}
