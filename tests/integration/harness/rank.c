#include "tests/integration/harness/rank.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    RANKS_MAX = 64
};

static struct rank ranks[RANKS_MAX];
static unsigned rank_count;

/* In a rank. */
static struct ferryd *home;
static int to_test = -1, to_partner = -1;

static void say(int channel, const void *bytes, size_t size)
{
    if (send(channel, bytes, size, MSG_NOSIGNAL) != (ssize_t)size)
        FAIL("the other process has ended");
}

static bool has_word(int channel, int timeout_ms)
{
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){channel, POLLIN, 0}, 1, timeout_ms)) > 0;
}

static void hear(int channel, void *bytes, size_t size)
{
    if (!has_word(channel, patience_ms()))
        FAIL("gave up waiting for the other process");
    if (recv(channel, bytes, size, 0) != (ssize_t)size)
        FAIL("the other process has ended, or is out of step");
}

static void open_channel(int ends[2])
{
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
}

static void enter_rank(struct ferryd *ferryd)
{
    static const char *const unwanted[] = {"NCCL_PROTO", "FERRY_FALLBACK", "FERRY_CLASS"};
    home = ferryd;
    for (unsigned i = 0; i < rank_count; i++)
        close(ranks[i].channel);
    for (size_t i = 0; i < sizeof unwanted / sizeof *unwanted; i++)
        unsetenv(unwanted[i]);
    setenv("FERRY_RUNTIME_DIR", ferryd->dir, 1);
    setenv("FERRY_TIMEOUT", "30", 1);
    setenv("NCCL_NET", "ferry", 1);
    if (emu_running())
        emu_enter(ferryd->side);
}

static struct rank *start(struct ferryd *ferryd, void (*body)(void), int partner, int partners_end)
{
    int channel[2];
    CHECK(rank_count < RANKS_MAX);
    open_channel(channel);
    struct rank *rank = &ranks[rank_count++];
    *rank = (struct rank){.channel = channel[0]};
    rank->pid = child_fork();
    if (!rank->pid) {
        if (partners_end >= 0)
            close(partners_end);
        to_test = channel[1];
        to_partner = partner;
        enter_rank(ferryd);
        body();
        exit(EXIT_SUCCESS);
    }
    close(channel[1]);
    if (partner >= 0)
        close(partner);
    return rank;
}

struct rank *rank_start(struct ferryd *ferryd, void (*body)(void))
{
    return start(ferryd, body, -1, -1);
}

struct pair pair_start(struct ferryd *near, void (*sender)(void), struct ferryd *far,
                       void (*receiver)(void))
{
    int channel[2];
    open_channel(channel);
    struct rank *first = start(near, sender, channel[0], channel[1]);
    return (struct pair){first, start(far, receiver, channel[1], -1)};
}

static bool has_finished(struct rank *rank, const char *role)
{
    int status = 0;
    if (rank->pid && child_has_ended(&rank->pid, &status) && status)
        FAIL("the %s ended with status %d", role, status);
    return !rank->pid;
}

/* A rank's own waits are bounded, and say more, so this one outlasts them. */
static void finish(struct rank *first, const char *role, struct rank *second)
{
    struct patience patience = {0};
    for (unsigned rounds = 0;;) {
        bool first_done = has_finished(first, role);
        if (has_finished(second, "receiver") && first_done)
            return;
        if (patience_lasts(&patience))
            continue;
        if (++rounds == 3)
            FAIL("gave up waiting for a rank to end");
        patience = (struct patience){0};
    }
}

void rank_finish(struct rank *rank)
{
    finish(rank, "rank", &(struct rank){0});
}

void pair_finish(struct pair pair)
{
    finish(pair.sender, "sender", pair.receiver);
}

void rank_run(struct ferryd *ferryd, void (*body)(void))
{
    rank_finish(rank_start(ferryd, body));
}

void pair_run(struct ferryd *near, void (*sender)(void), struct ferryd *far, void (*receiver)(void))
{
    pair_finish(pair_start(near, sender, far, receiver));
}

void rank_kill(struct rank *rank)
{
    child_kill(&rank->pid);
}

void rank_kill_all(void)
{
    while (rank_count) {
        rank_kill(&ranks[--rank_count]);
        close(ranks[rank_count].channel);
    }
}

void rank_await(struct rank *rank)
{
    hear(rank->channel, &(char){0}, 1);
}

void rank_resume(struct rank *rank)
{
    say(rank->channel, "", 1);
}

struct ferryd *own_ferryd(void)
{
    return home;
}

void rank_announce(void)
{
    say(to_test, "", 1);
}

bool rank_is_resumed(void)
{
    if (!has_word(to_test, 0))
        return false;
    hear(to_test, &(char){0}, 1);
    return true;
}

void rank_pause(void)
{
    rank_announce();
    hear(to_test, &(char){0}, 1);
}

void partner_tell(const void *bytes, size_t size)
{
    say(to_partner, bytes, size);
}

void partner_hear(void *bytes, size_t size)
{
    hear(to_partner, bytes, size);
}

void partner_meet(void)
{
    partner_tell("", 1);
    partner_hear(&(char){0}, 1);
}
