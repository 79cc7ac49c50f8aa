#include "tests/simulation/daemon.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/control/caller.h"
#include "daemon/control/peer.h"
#include "daemon/engine/worker.h"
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
    struct chore *chore;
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
    file_take_signal(thread->worker->bells_fd);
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

static uint64_t host_now(struct host *host)
{
    (void)host;
    process_may_be_interrupted();
    return world.now;
}

static void host_random(struct host *host, void *bytes, size_t size)
{
    (void)host;
    pick_bytes(bytes, size);
}

static void finish_chore(struct task *task)
{
    struct chore *chore = CONTAINER_OF(task, struct offloaded, task)->chore;
    chore->done(chore);
    task_wake(&daemon_of(task->process)->control);
}

static void do_chore(struct task *task)
{
    struct chore *chore = CONTAINER_OF(task, struct offloaded, task)->chore;
    chore->work(chore);
    task->run = finish_chore;
    task_wake(task);
}

static void host_offload(struct host *host, struct chore *chore)
{
    struct offloaded *offloaded = WORLD_NEW(struct offloaded);
    offloaded->chore = chore;
    task_init(&offloaded->task, &CONTAINER_OF(host, struct daemon, host)->process, do_chore);
    task_wake(&offloaded->task);
}

static void adopt(struct daemon *daemon, struct wire *wire)
{
    wire->machine = daemon->machine;
    wire->reader = &daemon->control.timer;
    list_append(&daemon->wires, &wire->in_owner);
}

static bool is_listening(const struct machine *machine)
{
    return machine->node && !machine->node->stopping;
}

static struct wire *host_dial(struct host *host, const struct socket_address *address,
                              struct peer *peer)
{
    struct wire *wire = wire_pair();
    adopt(CONTAINER_OF(host, struct daemon, host), wire);
    wire->peer = peer;
    for (unsigned i = 0; i < machine_count; i++)
        if (memcmp(&machines[i]->address.ip, &address->ip, sizeof address->ip) == 0 &&
            is_listening(machines[i]))
            adopt(machines[i]->daemon, wire->other);
    if (!wire->other->machine)
        wire_close(wire->other);
    return wire;
}

static void trace_message(const struct wire *wire, const Ferry__PeerMessage *message)
{
    const ProtobufCFieldDescriptor *kind =
        protobuf_c_message_descriptor_get_field(message->base.descriptor, message->kind_case);
    trace("%s to %s: %s, connection %04x, epoch %u %s", running->process->name, wire->peer->name,
          kind->name, (unsigned)(message->nonce & 0xffff), message->epoch,
          message->kind_case == FERRY__PEER_MESSAGE__KIND_RESET   ? message->reset->cause
          : message->kind_case == FERRY__PEER_MESSAGE__KIND_CLOSE ? message->close->cause
                                                                  : "");
}

static void host_send(struct wire *wire, const ProtobufCMessage *message, int fd)
{
    (void)fd;
    process_may_be_interrupted();
    if (message->descriptor == &ferry__peer_message__descriptor) {
        const Ferry__PeerMessage *to_peer = (const Ferry__PeerMessage *)message;
        uint32_t claimed = wire->machine->claimed_version;
        if (claimed && to_peer->kind_case == FERRY__PEER_MESSAGE__KIND_GREETING)
            to_peer->greeting->oldest_version = to_peer->greeting->newest_version = claimed;
        if (world.tracing && wire->peer)
            trace_message(wire, to_peer);
    }
    wire_put(wire, message);
}

static void host_pause(struct wire *wire, bool paused)
{
    wire->paused = paused;
    if (!paused && !list_is_empty(&wire->inbox))
        timer_set(wire->reader, world.now + MICROSECOND);
}

static void host_remember_drain(struct host *host, bool draining)
{
    (void)host, (void)draining;
}

struct wire *machine_call(struct machine *machine, pid_t pid, bool as_admin, struct timer *reader)
{
    if (!is_listening(machine))
        return NULL;
    struct wire *wire = wire_pair();
    wire->reader = reader;
    adopt(machine->daemon, wire->other);
    wire->other->caller = caller_new(&(struct caller){
        .node = machine->node, .wire = wire->other, .is_admin = as_admin, .pid = pid, .pidfd = -1});
    return wire;
}

static void take_request(struct wire *wire, const struct parcel *parcel)
{
    struct frame frame = {.message = parcel_open(parcel, &ferry__request__descriptor)};
    if (parcel->memory)
        frame.fds[frame.fd_count++] = file_receive_memory(running->process, parcel->memory);
    if (parcel->bell)
        frame.fds[frame.fd_count++] = file_receive_bell(running->process, parcel->bell);
    caller_receive(wire->caller, &frame);
    for (unsigned i = 0; i < frame.fd_count; i++)
        if (frame.fds[i] >= 0)
            close(frame.fds[i]);
}

static void take_parcel(struct daemon *daemon, struct wire *wire, const struct parcel *parcel)
{
    if (!wire->caller && !wire->peer)
        wire->peer = peer_accept(&daemon->node, wire, &wire->other->machine->address);
    if (wire->caller && parcel->is_last)
        caller_lost(wire->caller);
    else if (wire->caller)
        take_request(wire, parcel);
    else if (parcel->is_last)
        peer_lost(wire->peer, "the channel to its daemon closed");
    else
        peer_receive(wire->peer, (void *)parcel_open(parcel, &ferry__peer_message__descriptor));
}

static void begin_stopping(struct daemon *daemon)
{
    trace("%s stops", daemon->process.name);
    LIST_EACH (struct wire, wire, &daemon->wires, in_owner) {
        if (!wire->closed && wire->caller && !wire->caller->job)
            caller_lost(wire->caller);
        else if (!wire->caller && !wire->peer)
            wire_close(wire);
    }
    node_stop(&daemon->node);
}

static void end(struct process *process)
{
    struct daemon *daemon = daemon_of(process);
    struct machine *machine = daemon->machine;
    process->dead = true;
    LIST_EACH (struct wire, wire, &daemon->wires, in_owner)
        wire_close(wire);
    for (unsigned i = 0; i < machine->card_count; i++)
        card_abandon(&machine->cards[i]);
    machine->node = NULL;
    if (machine->downtime != NEVER)
        daemon_start(machine);
}

static void exit_cleanly(struct daemon *daemon)
{
    node_finish(&daemon->node);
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
        node_refresh_nics(node);
    daemon->has_port_news = false;
    LIST_EACH (struct wire, wire, &daemon->wires, in_owner) {
        for (const struct parcel *parcel; (parcel = wire_take(wire));)
            take_parcel(daemon, wire, parcel);
        if (wire->closed)
            list_remove(&wire->in_owner);
    }
    mailbox_run(&node->mailbox);
    timer_set(&task->timer, node_tick(node));
    if (node->stopping && node_is_idle(node))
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
    node->host = &daemon->host;
    node->settings = machine->settings;
    node->discovery = &daemon->discovery;
    node->address = machine->address;
    node->pidfd = -1;
    node->mailbox.wake_fd = file_new_event();
    require(node_start(node, 1, NULL, &why), "a daemon does not start: %s", why.text);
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
    daemon->host = (struct host){.now = host_now,
                                 .random = host_random,
                                 .offload = host_offload,
                                 .dial = host_dial,
                                 .send = host_send,
                                 .pause = host_pause,
                                 .hang_up = wire_close,
                                 .remember_drain = host_remember_drain};
    task_init(&daemon->control, &daemon->process, boot);
    timer_set(&daemon->control.timer, world.now + machine->downtime);
}
