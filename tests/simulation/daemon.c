#include "tests/simulation/daemon.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/control/control.h"
#include "daemon/control/dispatch.h"
#include "daemon/engine/loop.h"
#include "tests/simulation/rank.h"

struct worker_thread {
    struct task task;
    struct worker *worker;
    /* What it sleeps on; none while it is awake. */
    unsigned fd_count;
    struct pollfd fds[WORKER_WAIT_FDS];
};

struct offloaded {
    struct task task;
    struct work_item *item;
};

static struct daemon *daemon_of(struct process *process)
{
    return CONTAINER_OF(process, struct daemon, process);
}

static void wait_on_fds(struct worker_thread *thread, struct task *task)
{
    for (unsigned i = 0; i < thread->fd_count; i++)
        if (thread->fds[i].fd >= 0)
            file_wait(thread->fds[i].fd, task);
}

static void wake_up(struct worker_thread *thread)
{
    wait_on_fds(thread, NULL);
    thread->fd_count = 0;
    file_take_signal(thread->worker->doorbells_fd);
    if (file_take_signal(thread->worker->mailbox.wake_fd))
        mailbox_woke(&thread->worker->mailbox);
    worker_woke(thread->worker);
}

static void run_worker(struct task *task)
{
    struct worker_thread *thread = CONTAINER_OF(task, struct worker_thread, task);
    struct worker *worker = thread->worker;
    if (thread->fd_count)
        wake_up(thread);
    if (worker_turn(worker, world.now) ||
        world.now - worker->active_at < worker->engine->options.spin) {
        task_wake(task);
        return;
    }
    process_may_be_interrupted();
    uint64_t until = worker_prepare_sleep(worker);
    if (!until) {
        worker_woke(worker);
        task_wake(task);
        return;
    }
    thread->fd_count = worker_wait_fds(worker, thread->fds);
    timer_set(&task->timer, until);
    wait_on_fds(thread, task);
}

static uint64_t platform_now(struct platform *platform)
{
    (void)platform;
    process_may_be_interrupted();
    return world.now;
}

static void platform_random(struct platform *platform, void *bytes, size_t size)
{
    (void)platform;
    pick_bytes(bytes, size);
}

static void finish_item(struct task *task)
{
    struct work_item *item = CONTAINER_OF(task, struct offloaded, task)->item;
    item->done(item);
    task_wake(&daemon_of(task->process)->control);
}

static void do_item(struct task *task)
{
    struct work_item *item = CONTAINER_OF(task, struct offloaded, task)->item;
    item->work(item);
    task->run = finish_item;
    task_wake(task);
}

static void platform_offload(struct platform *platform, struct work_item *item)
{
    struct offloaded *offloaded = WORLD_NEW(struct offloaded);
    offloaded->item = item;
    task_init(&offloaded->task, &CONTAINER_OF(platform, struct daemon, platform)->process, do_item);
    task_wake(&offloaded->task);
}

static void adopt(struct daemon *daemon, struct channel *channel)
{
    channel->machine = daemon->machine;
    channel->reader = &daemon->control.timer;
    list_append(&daemon->channels, &channel->in_owner);
}

static bool is_listening(const struct machine *machine)
{
    return machine->node && !machine->node->stopping;
}

static struct channel *platform_dial(struct platform *platform,
                                     const struct socket_address *address, struct peer *peer)
{
    struct channel *channel = channel_pair();
    adopt(CONTAINER_OF(platform, struct daemon, platform), channel);
    channel->peer = peer;
    for (unsigned i = 0; i < machine_count; i++)
        if (memcmp(&machines[i]->address.ip, &address->ip, sizeof address->ip) == 0 &&
            is_listening(machines[i]))
            adopt(machines[i]->daemon, channel->other);
    if (!channel->other->machine)
        channel_close(channel->other);
    return channel;
}

static void trace_message(const struct channel *channel, const Ferry__PeerMessage *message)
{
    const ProtobufCFieldDescriptor *kind =
        protobuf_c_message_descriptor_get_field(message->base.descriptor, message->kind_case);
    trace("%s to %s: %s, connection %04x, epoch %u %s", running->process->name, channel->peer->name,
          kind->name, (unsigned)(message->nonce & 0xffff), message->epoch,
          message->kind_case == FERRY__PEER_MESSAGE__KIND_RESET   ? message->reset->cause
          : message->kind_case == FERRY__PEER_MESSAGE__KIND_CLOSE ? message->close->cause
                                                                  : "");
}

static void platform_send(struct channel *channel, const ProtobufCMessage *message, int fd)
{
    (void)fd;
    process_may_be_interrupted();
    if (message->descriptor == &ferry__peer_message__descriptor) {
        const Ferry__PeerMessage *to_peer = (const Ferry__PeerMessage *)message;
        uint32_t claimed = channel->machine->claimed_version;
        if (claimed && to_peer->kind_case == FERRY__PEER_MESSAGE__KIND_GREETING)
            to_peer->greeting->oldest_version = to_peer->greeting->newest_version = claimed;
        if (world.tracing && channel->peer)
            trace_message(channel, to_peer);
    }
    channel_put(channel, message);
}

static void platform_pause(struct channel *channel, bool paused)
{
    channel->paused = paused;
    if (!paused && !list_is_empty(&channel->inbox))
        timer_set(channel->reader, world.now + MICROSECOND);
}

static bool platform_has_unread(struct channel *channel)
{
    return !list_is_empty(&channel->other->inbox);
}

struct channel *machine_call(struct machine *machine, pid_t pid, bool as_admin,
                             struct timer *reader)
{
    if (!is_listening(machine))
        return NULL;
    struct channel *channel = channel_pair();
    channel->reader = reader;
    adopt(machine->daemon, channel->other);
    channel->other->client = local_client_new(&(struct local_client){.node = machine->node,
                                                                     .channel = channel->other,
                                                                     .is_admin = as_admin,
                                                                     .pid = pid,
                                                                     .pidfd = -1});
    return channel;
}

static void take_request(struct channel *channel, const struct parcel *parcel)
{
    struct frame frame = {.message = parcel_open(parcel, &ferry__request__descriptor)};
    if (parcel->memory)
        frame.fds[frame.fd_count++] = file_receive_memory(running->process, parcel->memory);
    if (parcel->doorbell)
        frame.fds[frame.fd_count++] = file_receive_bell(running->process, parcel->doorbell);
    dispatch_request(channel->client, &frame);
    for (unsigned i = 0; i < frame.fd_count; i++)
        if (frame.fds[i] >= 0)
            close(frame.fds[i]);
}

static void take_parcel(struct daemon *daemon, struct channel *channel, const struct parcel *parcel)
{
    if (!channel->client && !channel->peer)
        channel->peer = peer_accept(&daemon->node, channel, &channel->other->machine->address);
    if (channel->client && parcel->is_last)
        dispatch_client_lost(channel->client);
    else if (channel->client)
        take_request(channel, parcel);
    else if (parcel->is_last)
        peer_lost(channel->peer, "the channel to its daemon closed");
    else
        dispatch_peer_message(channel->peer,
                              (void *)parcel_open(parcel, &ferry__peer_message__descriptor));
}

static void begin_stopping(struct daemon *daemon)
{
    trace("%s stops", daemon->process.name);
    LIST_EACH (struct channel, channel, &daemon->channels, in_owner) {
        if (!channel->closed && channel->client && !channel->client->job)
            dispatch_client_lost(channel->client);
        else if (!channel->client && !channel->peer)
            channel_close(channel);
    }
    control_stop(&daemon->node);
}

static void end(struct process *process)
{
    struct daemon *daemon = daemon_of(process);
    struct machine *machine = daemon->machine;
    process->dead = true;
    LIST_EACH (struct channel, channel, &daemon->channels, in_owner)
        channel_close(channel);
    for (unsigned i = 0; i < machine->card_count; i++)
        card_abandon(&machine->cards[i]);
    machine->node = NULL;
    if (machine->downtime != NEVER)
        daemon_start(machine);
}

static void exit_cleanly(struct daemon *daemon)
{
    control_finish(&daemon->node);
    for (unsigned i = 0; i < daemon->discovery.count; i++)
        daemon->nics[i].fabric->ops->close(daemon->nics[i].fabric);
    close(daemon->node.mailbox.wake_fd);
    end(&daemon->process);
}

static void run_control(struct task *task)
{
    struct daemon *daemon = daemon_of(task->process);
    struct node *node = &daemon->node;
    file_wait(node->mailbox.wake_fd, NULL);
    mailbox_woke(&node->mailbox);
    if (daemon->told_to_stop && !node->stopping)
        begin_stopping(daemon);
    if (daemon->has_port_news)
        control_refresh_nics(node);
    daemon->has_port_news = false;
    LIST_EACH (struct channel, channel, &daemon->channels, in_owner) {
        for (const struct parcel *parcel; (parcel = channel_take(channel));)
            take_parcel(daemon, channel, parcel);
        if (channel->closed)
            list_remove(&channel->in_owner);
    }
    mailbox_run(&node->mailbox);
    timer_set(&task->timer, control_turn(node));
    if (node->stopping && control_is_idle(node))
        exit_cleanly(daemon);
    else if (mailbox_may_sleep(&node->mailbox))
        file_wait(node->mailbox.wake_fd, task);
    else
        task_wake(task);
}

static void boot(struct task *task)
{
    struct daemon *daemon = daemon_of(task->process);
    struct machine *machine = daemon->machine;
    struct node *node = &daemon->node;
    struct error why;
    trace("%s starts", daemon->process.name);
    daemon->discovery = (struct discovery){.nics = daemon->nics, .count = machine->card_count};
    for (unsigned i = 0; i < machine->card_count; i++) {
        daemon->nics[i].info = machine->cards[i].info;
        daemon->nics[i].info.up = card_is_up(&machine->cards[i]);
        daemon->nics[i].fabric = card_open(&machine->cards[i]);
    }
    node->platform = &daemon->platform;
    node->settings = machine->settings;
    node->discovery = &daemon->discovery;
    node->address = machine->address;
    node->pidfd = -1;
    node->maps_host_memory = machine->settings.memory.map_host;
    error_set(&node->host_memory_why, ERROR_HOST_MEMORY, "memory.map_host is off");
    node->mailbox.wake_fd = file_new_event();
    require(control_start(node, 1, NULL, &why), "a daemon does not start: %s", why.text);
    for (unsigned i = 0; i < node->nic_count; i++)
        node->nics[i].gpu_way = machine->gpu_way;
    for (unsigned i = 0; i < node->engine->options.worker_count; i++) {
        struct worker_thread *thread = WORLD_NEW(struct worker_thread);
        thread->worker = node->engine->workers[i];
        task_init(&thread->task, &daemon->process, run_worker);
        task_wake(&thread->task);
    }
    machine->node = node;
    task->run = run_control;
    task_wake(task);
}

static void wake_ranks(struct process *process)
{
    LIST_EACH (struct rank, rank, &daemon_of(process)->machine->ranks, in_machine)
        rank_wake(rank);
}

static void run_ranks(struct process *process)
{
    LIST_EACH (struct rank, rank, &daemon_of(process)->machine->ranks, in_machine)
        if (rank->timer.place && rank->timer.at < world.now + 20 * MICROSECOND)
            rank_run(rank);
}

void daemon_start(struct machine *machine)
{
    struct daemon *daemon = machine->daemon = WORLD_NEW(struct daemon);
    daemon->machine = machine;
    daemon->process =
        (struct process){.after_step = wake_ranks, .interrupt = run_ranks, .killed = end};
    snprintf(daemon->process.name, sizeof daemon->process.name, "node%u", machine->index);
    daemon->platform = (struct platform){.now = platform_now,
                                         .random = platform_random,
                                         .offload = platform_offload,
                                         .dial = platform_dial,
                                         .send = platform_send,
                                         .pause = platform_pause,
                                         .has_unread = platform_has_unread,
                                         .hang_up = channel_close};
    task_init(&daemon->control, &daemon->process, boot);
    timer_set(&daemon->control.timer, world.now + machine->downtime);
}
