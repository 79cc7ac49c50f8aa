#include "tests/fabric/node.h"

#include "daemon/topology/sysfs.h"

struct nic_options options;
struct discovery found;
const struct fabric_ops *ops;
struct reason why;

const struct fabric_memory dmabuf_memory = {.kind = FABRIC_MEMORY_DMABUF,
                                            .address = (void *)0x7f0000800040,
                                            .length = 1 << 20,
                                            .dmabuf_fd = 42,
                                            .dmabuf_offset = (8 << 20) + 0x40,
                                            .cuda_device = 3};
const struct fabric_memory host_memory = {.address = (void *)0x10000000, .length = 64 << 20};

static struct client clients[200];
static unsigned client_count;

int node_set_up(void **state)
{
    options = (struct nic_options){.retry_count = 6, .ack_timeout = 14};
    return fake_set_up(state);
}

void node_stop(void)
{
    while (client_count) {
        struct client *client = &clients[--client_count];
        while (client->link_count)
            ops->link_close(client->links[--client->link_count], true);
        if (client->endpoint)
            ops->endpoint_close(client->endpoint);
        if (client->mr)
            ops->mr_close(client->mr);
        ops->queue_close(client->queue);
        ops->domain_close(client->domain);
    }
    discovery_close(&found);
}

int node_tear_down(void **state)
{
    node_stop();
    return fake_tear_down(state);
}

void node_add_uverbs(const char *device, int number)
{
    fake_file(device, "class/infiniband_verbs/uverbs%d/ibdev", number);
    fake_file("", "dev/uverbs%d", number);
}

void node_discover(void)
{
    char nodes[PATH_MAX];
    node_stop();
    discovery_run_in(&found, &options, fake_root(), sysfs_path(nodes, "%s/dev", fake_root()));
}

bool node_refresh(unsigned nic)
{
    struct fabric *fabric = found.nics[nic].fabric;
    return fabric->ops->refresh(fabric, &found.nics[nic].info);
}

struct client *node_client(unsigned nic, const char *holder)
{
    assert_true(nic < found.count && client_count < COUNT_OF(clients));
    struct client *client = &clients[client_count++];
    *client = (struct client){.fabric = must(found.nics[nic].fabric, &found.nics[nic].unusable)};
    ops = client->fabric->ops;
    client->domain = must(ops->domain_open(client->fabric, holder, &why), &why);
    client->queue = must(ops->queue_open(client->fabric, &why), &why);
    client->endpoint = must(ops->endpoint_open(client->queue, client->domain, &why), &why);
    return client;
}

struct fabric_link *node_link(struct client *client, enum fabric_role role, int traffic_class,
                              struct fabric_address *address)
{
    struct fabric_link_options wanted = {role, traffic_class, client};
    assert_true(client->link_count < COUNT_OF(client->links));
    struct fabric_link *link = ops->link_open(client->endpoint, &wanted, address, &why);
    if (link)
        client->links[client->link_count++] = link;
    return link;
}

struct fabric_link *node_connect(struct client *writer, struct client *target)
{
    struct fabric_address from, to;
    struct fabric_link *out = must(node_link(writer, FABRIC_WRITER, -1, &from), &why);
    struct fabric_link *in = must(node_link(target, FABRIC_TARGET, -1, &to), &why);
    return ops->link_connect(in, &from, &why) && ops->link_connect(out, &to, &why) ? out : NULL;
}

bool node_register(struct client *client, const struct fabric_memory *memory)
{
    if (client->mr)
        ops->mr_close(client->mr);
    client->mr = ops->mr_open(client->domain, NULL, memory, &why);
    return client->mr;
}

enum fabric_post node_write(struct client *client, struct fabric_link *link, uint64_t offset)
{
    return ops->write(link, &(struct fabric_write){.mr = client->mr,
                                                   .offset = offset,
                                                   .length = 128,
                                                   .immediate = 0x01020304,
                                                   .remote_address = 0x5000,
                                                   .remote_key = 77});
}

void node_poll(struct client *client)
{
    struct fabric_event events[256];
    ops->submit(client->queue);
    unsigned count = ops->poll(client->queue, events, COUNT_OF(events));
    memset(client->events, 0, sizeof client->events);
    client->failed = 0;
    for (unsigned i = 0; i < count; i++) {
        client->events[events[i].kind]++;
        client->failed += events[i].failed;
        if (events[i].kind == FABRIC_BROKEN) {
            reason_set(&client->error, "%s", events[i].error);
            client->unreachable = events[i].unreachable;
        }
    }
}
