#include "tests/fabric/node.h"

#include <unistd.h>

#include "common/clock.h"
#include "common/topology/sysfs.h"

struct nic_options options;
struct discovery found;
const struct fabric_ops *ops;
struct error why;
const char *node_sysfs, *node_devices;

const struct fabric_memory dmabuf_memory = {.kind = FABRIC_MEMORY_DMABUF,
                                            .address = (void *)0x7f0000800040,
                                            .length = 1 << 20,
                                            .dmabuf_fd = 42,
                                            .dmabuf_offset = (8 << 20) + 0x40,
                                            .cuda_device = 3};
const struct fabric_memory host_memory = {.address = (void *)0x10000000, .length = 64 << 20};

static struct client clients[200];
static unsigned client_count;
static uint64_t deadline;

int node_set_up(void **state)
{
    options = (struct nic_options){.retry_count = 6, .ack_timeout = 14};
    deadline = clock_now() + 60 * SECOND;
    return fake_set_up(state);
}

void node_stop(void)
{
    while (client_count) {
        struct client *client = &clients[client_count - 1];
        while (client->link_count)
            node_close_newest_link(client);
        client_count--;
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
    discovery_run_in(&found, &options, node_sysfs ?: fake_root(),
                     node_devices ?: sysfs_path(nodes, "%s/dev", fake_root()));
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

/* False, with `why`, if the call failed. */
static bool settle(struct client *client)
{
    unsigned settled = client->events[FABRIC_SETTLED] + client->fabric->traits.settles_later;
    why = (struct error){0};
    NODE_UNTIL(client->events[FABRIC_SETTLED] == settled);
    return !*why.text;
}

void node_close_newest_link(struct client *client)
{
    ops->link_close(client->links[--client->link_count], true);
    assert_true(settle(client));
}

struct fabric_link *node_link(struct client *client, enum fabric_role role, int traffic_class)
{
    struct fabric_link_options wanted = {
        .role = role, .traffic_class = traffic_class, .context = client};
    assert_true(client->link_count < COUNT_OF(client->links));
    struct fabric_link *link =
        ops->link_open(client->endpoint, &wanted, &client->addresses[client->link_count], &why);
    if (!link)
        return NULL;
    client->links[client->link_count++] = link;
    if (settle(client))
        return link;
    struct error refusal = why;
    node_close_newest_link(client);
    why = refusal;
    return NULL;
}

bool node_join(struct client *client, unsigned link, const struct fabric_address *remote)
{
    return ops->link_connect(client->links[link], remote, &why) && settle(client);
}

/* In the daemon's order: the writer first. */
struct fabric_link *node_connect(struct client *writer, struct client *target)
{
    unsigned out = writer->link_count;
    must(node_link(writer, FABRIC_WRITER, -1), &why);
    unsigned in = target->link_count;
    must(node_link(target, FABRIC_TARGET, -1), &why);
    return node_join(writer, out, &target->addresses[in]) &&
                   node_join(target, in, &writer->addresses[out])
               ? writer->links[out]
               : NULL;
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
    for (const struct fabric_event *event = events; event < events + count; event++) {
        client->events[event->kind]++;
        client->failed += event->kind == FABRIC_DONE && event->failed;
        if (event->kind == FABRIC_SETTLED && event->failed)
            error_set(&why, ERROR_SYSTEM, "%s", event->error);
        if (event->kind == FABRIC_BROKEN) {
            error_set(&client->error, ERROR_SYSTEM, "%s", event->error);
            client->unreachable = event->unreachable;
        }
    }
}

void node_turn(void)
{
    for (unsigned i = 0; i < client_count; i++)
        node_poll(&clients[i]);
    usleep(50);
    assert_true(clock_now() < deadline);
}
