#include "client/bench/session.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/bench/channel.h"
#include "client/bench/watchdog.h"
#include "common/clock.h"

#define FERRY_PLUGIN "libnccl-net-ferry.so"
/* Changes whenever what crosses the channel does. */
#define GREETING "ferry-bench 1"

enum {
    /* Connections set up at once: about as many as a communicator's channels. */
    BATCH = 32,
    COMMUNICATOR_ID = 1,
};

void require(enum net_result result, const char *call)
{
    if (result != NET_SUCCESS)
        fail("the plugin's %s failed: %s", call, plugin_result_name(result));
}

void yield_unless(bool progressed)
{
    if (progressed)
        watchdog_note_progress();
    else
        sched_yield();
}

/* Looks where a build tree has it, then where it is installed, then leaves it to the loader. */
static const char *find_ferry_plugin(void)
{
    static char built[PATH_MAX];
    char program[PATH_MAX];
    if (realpath("/proc/self/exe", program)) {
        *strrchr(program, '/') = '\0';
        snprintf(built, sizeof built, "%s/../nccl/" FERRY_PLUGIN, program);
        if (!access(built, F_OK))
            return built;
    }
    return access(FERRY_LIBDIR "/" FERRY_PLUGIN, F_OK) ? FERRY_PLUGIN
                                                       : FERRY_LIBDIR "/" FERRY_PLUGIN;
}

static void start_plugin(struct session *session)
{
    const struct options *options = session->options;
    struct plugin *plugin = &session->plugin;
    watchdog_set_activity("starting the plugin");
    if (!plugin_load(plugin, options->plugin ? options->plugin : find_ferry_plugin(), options->abi))
        fail("%s", plugin->error);
    require(plugin_init(plugin, COMMUNICATOR_ID, NULL), "init");

    int devices = 0;
    require(plugin->net.devices(&devices), "devices");
    if (options->device >= devices)
        fail("there is no device %d: the plugin has %d", options->device, devices);
    require(plugin_properties(plugin, options->device, &session->device), "getProperties");
}

static void agree_on_plan(struct session *session)
{
    watchdog_set_activity("greeting the other side");
    char greeting[sizeof GREETING];
    channel_send(session->channel, GREETING, sizeof GREETING);
    channel_receive(session->channel, greeting, sizeof greeting);
    if (memcmp(greeting, GREETING, sizeof GREETING) != 0)
        fail("it is not this version of ferry-bench");

    if (session->sides == SIDE_FIRST)
        channel_send(session->channel, &session->plan, sizeof session->plan);
    else
        channel_receive(session->channel, &session->plan, sizeof session->plan);
    if (!plan_is_valid(&session->plan))
        fail("it asks for a run that is out of range");
}

void session_meet(const struct session *session)
{
    char token = 0;
    if (session->sides == SIDE_BOTH)
        return;
    channel_send(session->channel, &token, 1);
    channel_receive(session->channel, &token, 1);
}

static bool try_connect(const struct session *session, struct link *link, void *handle)
{
    require(plugin_connect(&session->plugin, session->options->device, handle, &link->sender),
            "connect");
    return link->sender;
}

static bool try_accept(const struct session *session, struct link *link, void *listener)
{
    require(plugin_accept(&session->plugin, listener, &link->receiver), "accept");
    if (link->receiver)
        require(session->plugin.net.close_listen(listener), "closeListen");
    return link->receiver;
}

static void connect_batch(const struct session *session, enum side from, struct link *links,
                          unsigned count)
{
    bool sends = session->sides & from, receives = session->sides & ~from;
    _Alignas(max_align_t) char handles[BATCH][NET_HANDLE_SIZE] = {{0}};
    void *listeners[BATCH] = {0};
    for (unsigned i = 0; receives && i < count; i++)
        require(
            plugin_listen(&session->plugin, session->options->device, handles[i], &listeners[i]),
            "listen");
    if (!sends)
        channel_send(session->channel, handles, count * NET_HANDLE_SIZE);
    if (!receives)
        channel_receive(session->channel, handles, count * NET_HANDLE_SIZE);

    for (unsigned missing = count * (sends + receives); missing;) {
        unsigned before = missing;
        for (unsigned i = 0; i < count; i++) {
            if (sends && !links[i].sender)
                missing -= try_connect(session, &links[i], handles[i]);
            if (receives && !links[i].receiver)
                missing -= try_accept(session, &links[i], listeners[i]);
        }
        yield_unless(missing != before);
    }
}

static struct link *connect_forward(const struct session *session, unsigned count)
{
    struct link *links = allocate_or_fail(count, sizeof *links);
    for (unsigned done = 0; done < count; done += BATCH)
        connect_batch(session, SIDE_FIRST, links + done, MIN(BATCH, count - done));
    return links;
}

void session_open(struct session *session, const struct options *options, enum side sides,
                  int channel)
{
    *session = (struct session){
        .options = options, .plan = options->plan, .sides = sides, .channel = channel};
    watchdog_watch_peer(channel);
    if (sides != SIDE_BOTH)
        agree_on_plan(session);
    start_plugin(session);

    watchdog_set_activity("connecting");
    session->forward = connect_forward(session, session->plan.connections);
    connect_batch(session, SIDE_SECOND, &session->back, 1);

    watchdog_set_activity("opening the idle connections");
    uint64_t start = clock_now();
    session->idle = connect_forward(session, session->plan.idle_connections);
    session->idle_setup_ns = clock_now() - start;
}

static void close_links(const struct session *session, const struct link *links, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        if (links[i].sender)
            require(session->plugin.net.close_send(links[i].sender), "closeSend");
        if (links[i].receiver)
            require(session->plugin.net.close_recv(links[i].receiver), "closeRecv");
        watchdog_note_progress();
    }
}

void session_close(struct session *session)
{
    watchdog_set_activity("closing");
    watchdog_watch_peer(-1);
    session_meet(session);
    close_links(session, session->idle, session->plan.idle_connections);
    close_links(session, &session->back, 1);
    close_links(session, session->forward, session->plan.connections);
    require(plugin_finalize(&session->plugin), "finalize");
    free(session->idle);
    free(session->forward);
    if (session->channel >= 0)
        close(session->channel);
}

struct buffer buffer_open(const struct session *session, void *comm, size_t size)
{
    struct buffer buffer = {.size = roundup(size, (size_t)getpagesize()), .comm = comm};
    int kind = session->plan.private_memory ? MAP_PRIVATE : MAP_SHARED;
    buffer.bytes =
        mmap(NULL, buffer.size, PROT_READ | PROT_WRITE, kind | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (buffer.bytes == MAP_FAILED)
        fail("cannot map %zu bytes: %s", buffer.size, strerror(errno));
    require(plugin_reg_mr(&session->plugin, comm, buffer.bytes, buffer.size, NET_POINTER_HOST,
                          &buffer.region),
            "regMr");
    watchdog_note_progress();
    return buffer;
}

void buffer_close(const struct session *session, const struct buffer *buffer)
{
    require(session->plugin.net.dereg_mr(buffer->comm, buffer->region), "deregMr");
    munmap(buffer->bytes, buffer->size);
}
