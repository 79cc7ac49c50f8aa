#include "tests/simulation/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/node/events.h"
#include "daemon/settings/value.h"
#include "tests/simulation/daemon.h"
#include "tests/simulation/rank.h"
#include "tests/simulation/stream.h"

struct machine *machines[MACHINES_MAX];
unsigned machine_count;

static void add_card(struct machine *machine, unsigned index)
{
    struct nic_info *info = &machine->cards[index].info;
    char subnet[32];
    *info = (struct nic_info){.port = 1,
                              .kind = habits.like_tcp ? NIC_TCP : NIC_ROCE,
                              .guid = 0x100 * (machine->index + 1) + index,
                              .speed_mbps = 100000,
                              .numa_node = -1};
    snprintf(info->name, sizeof info->name, "sim%u", index);
    snprintf(subnet, sizeof subnet, "10.0.%u.%u/24", index, machine->index + 1);
    subnet_parse(subnet, &info->subnet);
}

static void tell_of_ports(struct timer *timer)
{
    struct machine *machine = CONTAINER_OF(timer, struct machine, port_news);
    if (machine->node) {
        machine->daemon->has_port_news = true;
        task_wake(&machine->daemon->control);
    }
    for (unsigned i = 0; i < machine->card_count; i++)
        if (!card_is_up(&machine->cards[i]))
            timer_set(timer, machine->cards[i].outage_until);
}

struct machine *machine_add(unsigned card_count, unsigned workers)
{
    static struct settings defaults;
    if (!defaults.peers.deadline)
        settings_set_defaults(&defaults);
    struct machine *machine = machines[machine_count] = WORLD_NEW(struct machine);
    machine->index = machine_count++;
    machine->settings = defaults;
    machine->settings.engine.workers = workers;
    machine->settings.engine.spin = 0;
    machine->card_count = card_count;
    machine->port_news.fire = tell_of_ports;
    snprintf(machine->address_text, sizeof machine->address_text, "192.0.2.%u:%u",
             machine->index + 1, defaults.peers.listen.port);
    socket_address_parse(machine->address_text, &machine->address);
    for (unsigned i = 0; i < card_count; i++)
        add_card(machine, i);
    daemon_start(machine);
    return machine;
}

struct process *machine_process(struct machine *machine)
{
    return &machine->daemon->process;
}

void machine_stop_daemon(struct machine *machine)
{
    machine->daemon->told_to_stop = true;
    task_wake(&machine->daemon->control);
}

void machine_cut(struct machine *machine, struct card *card, enum outage outage, uint64_t duration)
{
    static const char *const names[OUTAGE_KINDS] = {"stalls", "loses all", "loses writes",
                                                    "breaks links", "is down"};
    trace("node%u %s %s for %.6f s", machine->index, card->info.name, names[outage],
          (double)duration / SECOND);
    card->outage = outage;
    card->outage_until = duration == NEVER ? NEVER : world.now + duration;
    timer_set(&machine->port_news, world.now + pick_scale(MICROSECOND, MILLISECOND));
}

void machine_move_address(struct machine *machine, struct card *card)
{
    trace("node%u %s's address moves", machine->index, card->info.name);
    card->has_moved = true;
    timer_set(&machine->port_news, world.now);
}

static void ignore(struct timer *timer)
{
    (void)timer;
}

static struct channel *ask_as_operator(struct machine *machine, const Ferry__Request *request)
{
    struct timer *reader = WORLD_NEW(struct timer);
    reader->fire = ignore;
    struct channel *channel = machine_call(machine, 0, true, reader);
    if (channel)
        channel_put(channel, &request->base);
    return channel;
}

struct channel *machine_ping(struct machine *machine, const char *address)
{
    Ferry__Ping ping = FERRY__PING__INIT;
    Ferry__Request request = FERRY__REQUEST__INIT;
    ping.address = (char *)address;
    request.kind_case = FERRY__REQUEST__KIND_PING;
    request.ping = &ping;
    return ask_as_operator(machine, &request);
}

struct channel *machine_drain(struct machine *machine, const struct card *card, bool on)
{
    Ferry__Drain drain = FERRY__DRAIN__INIT;
    Ferry__DrainNic of_nic = FERRY__DRAIN_NIC__INIT;
    Ferry__Request request = FERRY__REQUEST__INIT;
    drain.on = on;
    of_nic.nic = (char *)card->info.name;
    of_nic.drain = &drain;
    request.kind_case = FERRY__REQUEST__KIND_DRAIN_NIC;
    request.drain_nic = &of_nic;
    return ask_as_operator(machine, &request);
}

void machine_set(struct machine *machine, const char *name, const char *value)
{
    struct error why;
    if (!value_assign(&machine->settings, key_find("", name, &why), value, FROM_OPTION, &why))
        abort();
}

bool machine_reset_a_channel(struct machine *machine)
{
    struct channel *chosen = NULL;
    unsigned seen = 0;
    LIST_EACH (struct channel, channel, &machine->daemon->channels, in_owner)
        if (channel->peer && !channel->closed && one_in(++seen))
            chosen = channel;
    if (chosen)
        channel_reset(chosen);
    return chosen;
}

unsigned machine_events(const struct machine *machine, const char *kind, const char *text)
{
    unsigned count = 0;
    for (unsigned i = 0; i < EVENTS_KEPT; i++) {
        const struct event *event = machine->node->events->kept[i];
        count += event && strcmp(event->kind, kind) == 0 && strstr(event->what.text, text);
    }
    return count;
}

void cluster_begin(uint64_t seed)
{
    world_begin(seed);
    processes_begin();
    ranks_begin();
    streams_begin();
    machine_count = 0;
    habits = (struct habits){.has_wait_fd = true,
                             .order = ORDER_LL128,
                             .max_write = 1 << 30,
                             .depth = 256,
                             .jitter = 10 * MICROSECOND};
}

void cluster_run_for(uint64_t duration)
{
    for (uint64_t until = world.now + duration; world_step(until);) {
    }
}

static bool holds_nothing(const struct machine *machine)
{
    const struct node *node = machine->node;
    return node && !node->stopping && list_is_empty(&node->jobs) && !node->senders.count &&
           !node->receivers.count;
}

void cluster_end(void)
{
    for (unsigned i = 0; i < machine_count; i++) {
        machine_process(machines[i])->calls_to_live = 0;
        LIST_EACH (struct rank, rank, &machines[i]->ranks, in_machine)
            rank_exit(rank);
    }
    uint64_t limit = world.now + 3 * machines[0]->settings.peers.deadline + 10 * SECOND;
    for (unsigned i = 0; i < machine_count; i++)
        while (!holds_nothing(machines[i]))
            require(world_step(limit), "node%u keeps a job or a connection that is gone", i);
    for (unsigned i = 0; i < machine_count; i++) {
        machines[i]->downtime = NEVER;
        machine_stop_daemon(machines[i]);
    }
    for (unsigned i = 0; i < machine_count; i++)
        while (!machine_process(machines[i])->dead)
            require(world_step(limit), "the daemon of node%u does not stop", i);
    network_end();
    streams_check_poison();
    ranks_end();
    processes_check_end();
}
