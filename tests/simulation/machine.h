/* A node, and the real daemon that runs on it. This stands in for server.c and threads.c. */
#pragma once

#include "daemon/node/node.h"
#include "tests/simulation/channel.h"
#include "tests/simulation/network.h"

enum {
    MACHINES_MAX = 3,
    CARDS_MAX = 3,
};

/* Set what is above the gap before the first step. */
struct machine {
    struct settings settings;
    unsigned card_count;
    struct card cards[CARDS_MAX];
    Ferry__GpuWay gpu_way;
    /* If not 0, the only peer protocol that its greetings claim. */
    uint32_t claimed_version;
    /* If not 0, it cuts staged messages no longer than this, as another version might. */
    uint32_t longest_grant;

    unsigned index;
    struct socket_address address;
    char address_text[SOCKET_TEXT_SIZE];
    /* Its channels to peers carry nothing before this. */
    uint64_t cut_off_until;
    /* How long a daemon that ends stays away. */
    uint64_t downtime;
    struct list ranks;
    /* NULL while none runs. */
    struct node *node;
    struct daemon *daemon;
    struct timer port_news;
};

extern struct machine *machines[MACHINES_MAX];
extern unsigned machine_count;

/* Card N is simN, on subnet 10.0.N.0/24. */
struct machine *machine_add(unsigned card_count, unsigned workers);
struct process *machine_process(struct machine *machine);
/* As on SIGTERM. */
void machine_stop_daemon(struct machine *machine);
/* `duration` may be NEVER. */
void machine_cut(struct machine *machine, struct card *card, enum outage outage, uint64_t duration);
/* As when a GID moves to another slot. */
void machine_move_address(struct machine *machine, struct card *card);
/* False if it has no channel to a peer. */
bool machine_reset_a_channel(struct machine *machine);
/* Returns the caller's end of a new socket, or NULL if no daemon listens. */
struct channel *machine_call(struct machine *machine, pid_t pid, bool as_admin,
                             struct timer *reader);
/* As `ferryctl ping` does. The reply comes on the channel, which is NULL if no daemon listens. */
struct channel *machine_ping(struct machine *machine, const char *address);
/* As `ferryctl drain --nic` or `undrain --nic` does, with the reply as above. */
struct channel *machine_drain(struct machine *machine, const struct card *card, bool on);
/* As -o does, for its next daemon. */
void machine_set(struct machine *machine, const char *name, const char *value);
/* Counts the running daemon's events of that kind which contain `text`. */
unsigned machine_events(const struct machine *machine, const char *kind, const char *text);

/* Begins a seed, with no machines. */
void cluster_begin(uint64_t seed);
void cluster_run_for(uint64_t duration);
/* Once every job has gone: checks that daemons let go of all they held, and stops them. */
void cluster_end(void);
