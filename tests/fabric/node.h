/* A node with made-up NICs, for tests at a library's boundary. Whatever a test opens through these
 * calls is closed when it ends. */
#pragma once

#include "tests/fabric/check.h"
#include "tests/topology/fake_sysfs.h"

/* A client on one NIC, with a worker of its own. */
struct client {
    struct fabric *fabric;
    struct fabric_domain *domain;
    struct fabric_queue *queue;
    struct fabric_endpoint *endpoint;
    struct fabric_link *links[64];
    struct fabric_address addresses[64];
    unsigned link_count;
    struct fabric_mr *mr;
    /* Counts by kind, and the last break. */
    unsigned events[FABRIC_SETTLED + 1], failed;
    struct error error;
    bool unreachable;
};

extern struct nic_options options;
extern struct discovery found;
extern const struct fabric_ops *ops;
/* Why the last call failed. */
extern struct error why;

int node_set_up(void **state);
/* Closes all that is open. */
void node_stop(void);
int node_tear_down(void **state);

/* Gives a device its uverbs node, in the fake root's dev/. */
void node_add_uverbs(const char *device, int number);
/* On the fake root, unless these are set. */
extern const char *node_sysfs, *node_devices;
void node_discover(void);
/* Brings a NIC's info up to date. True if its links are stale. */
bool node_refresh(unsigned nic);
struct client *node_client(unsigned nic, const char *holder);
/* NULL, with `why`, if it is refused. */
struct fabric_link *node_link(struct client *client, enum fabric_role role, int traffic_class);
/* False, with `why`, if it is refused. */
bool node_join(struct client *client, unsigned link, const struct fabric_address *remote);
void node_close_newest_link(struct client *client);
/* Connects a new link of each, and returns the writer's; NULL, with `why`, if that is refused. */
struct fabric_link *node_connect(struct client *writer, struct client *target);
/* Replaces client->mr. */
bool node_register(struct client *client, const struct fabric_memory *memory);
/* 128 bytes, to an address and with a key that no peer has. */
enum fabric_post node_write(struct client *client, struct fabric_link *link, uint64_t offset);
void node_poll(struct client *client);
/* Polls every client. Fails the test if it has been waiting for far too long. */
void node_turn(void);
#define NODE_UNTIL(condition) \
    while (!(condition))      \
    node_turn()

/* 1 MiB of a GPU's, 8 MiB into dma-buf 42. */
extern const struct fabric_memory dmabuf_memory;
extern const struct fabric_memory host_memory;
