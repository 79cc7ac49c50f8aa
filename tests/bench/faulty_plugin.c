/* A net plugin for one thread that copies within the process, and commits the fault that $FAULT
 * names on message number $FAULT_AT of each connection. It tests ferry-bench's checks. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/nccl/abi.h"

struct receive {
    char *address;
    int size;
    bool done;
};

struct connection {
    struct receive receives[NET_REQUESTS_MAX];
    uint64_t posted, matched;
    /* Messages of this run so far. An empty message ends a run. */
    long sent;
    long runs;
    int ends;
};

static struct receive finished_send = {.done = true};

static long number_from(const char *variable)
{
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

/* $FAULT_RUN is 0 for the warm-up and 1 for the timed run. A negative $FAULT_AT means always. */
static bool strikes(const struct connection *connection, const char *fault)
{
    const char *chosen = getenv("FAULT");
    long at = number_from("FAULT_AT");
    return chosen && !strcmp(chosen, fault) && connection->runs == number_from("FAULT_RUN") &&
           (at < 0 || connection->sent == at);
}

static enum net_result init(net_logger logger)
{
    (void)logger;
    return NET_SUCCESS;
}

static enum net_result count_devices(int *count)
{
    *count = 1;
    return NET_SUCCESS;
}

static enum net_result get_properties(int device, struct net_properties_v6 *properties)
{
    *properties = (struct net_properties_v6){
        .name = "memcpy", .guid = device, .pointer_support = NET_POINTER_HOST, .group_max = 1};
    return NET_SUCCESS;
}

static enum net_result start_listening(int device, void *handle, void **listener)
{
    (void)device;
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return NET_SYSTEM_ERROR;
    connection->ends = 3;
    *listener = *(void **)handle = connection;
    return NET_SUCCESS;
}

static enum net_result connect_to(int device, void *handle, void **sender)
{
    (void)device;
    *sender = *(void **)handle;
    return NET_SUCCESS;
}

static enum net_result accept_from(void *listener, void **receiver)
{
    *receiver = listener;
    return NET_SUCCESS;
}

static enum net_result close_end(void *end)
{
    struct connection *connection = end;
    if (!--connection->ends)
        free(connection);
    return NET_SUCCESS;
}

static enum net_result reg_mr(void *comm, void *address, int size, int type, void **region)
{
    (void)comm, (void)size, (void)type;
    *region = address;
    return NET_SUCCESS;
}

static enum net_result dereg_mr(void *comm, void *region)
{
    (void)comm, (void)region;
    return NET_SUCCESS;
}

static struct receive *receive_at(struct connection *connection, uint64_t number)
{
    return &connection->receives[number % NET_REQUESTS_MAX];
}

static void deliver(struct connection *connection, const char *address, int size)
{
    struct receive *receive = receive_at(connection, connection->matched++);
    receive->size = size - (size && strikes(connection, "shorten"));
    receive->done = true;
    if (strikes(connection, "unwritten"))
        return;
    memcpy(receive->address, address, strikes(connection, "half") ? size / 2 : size);
    if (size && strikes(connection, "flip"))
        receive->address[size / 3] ^= 1;
}

static void swap_with_previous(struct connection *connection)
{
    struct receive *last = receive_at(connection, connection->matched - 1);
    struct receive *previous = receive_at(connection, connection->matched - 2);
    for (int i = 0; i < last->size; i++) {
        char byte = last->address[i];
        last->address[i] = previous->address[i];
        previous->address[i] = byte;
    }
}

static enum net_result isend(void *sender, void *address, int size, int tag, void *region,
                             void **request)
{
    (void)tag, (void)region;
    struct connection *connection = sender;
    uint64_t copies = strikes(connection, "drop") ? 0 : strikes(connection, "repeat") ? 2 : 1;
    *request = NULL;
    while (strikes(connection, "hang"))
        pause();
    if (strikes(connection, "error"))
        return NET_REMOTE_ERROR;
    if (connection->matched + copies > connection->posted || strikes(connection, "refuse"))
        return NET_SUCCESS;

    for (uint64_t i = 0; i < copies; i++)
        deliver(connection, address, size);
    if (strikes(connection, "swap"))
        swap_with_previous(connection);
    connection->runs += !size && connection->sent;
    connection->sent = size ? connection->sent + 1 : 0;
    *request = &finished_send;
    return NET_SUCCESS;
}

static enum net_result irecv(void *receiver, int count, void **addresses, int *sizes, int *tags,
                             void **regions, void **request)
{
    (void)count, (void)sizes, (void)tags, (void)regions;
    struct connection *connection = receiver;
    struct receive *receive = receive_at(connection, connection->posted++);
    *receive = (struct receive){.address = addresses[0]};
    *request = receive;
    return NET_SUCCESS;
}

static enum net_result test(void *request, int *done, int *sizes)
{
    const struct receive *receive = request;
    *done = receive->done;
    *sizes = receive->size;
    return NET_SUCCESS;
}

const struct net_table ncclNetPlugin_v6 = {
    .name = "faulty",
    .init.v6 = init,
    .devices = count_devices,
    .get_properties.v6 = get_properties,
    .listen.v6 = start_listening,
    .connect.v6 = connect_to,
    .accept.v6 = accept_from,
    .reg_mr.v6 = reg_mr,
    .dereg_mr = dereg_mr,
    .isend.v6 = isend,
    .irecv.v6 = irecv,
    .test = test,
    .close_send = close_end,
    .close_recv = close_end,
    .close_listen = close_end,
};
