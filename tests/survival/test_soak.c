/* Clients come and go, some killed, and the daemons are left as they were.
 *
 * usage: test_soak [--clients N] */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/survival/tools.h"

enum {
    PAIRS_AT_ONCE = 5,
    /* malloc's heaps do not shrink to the byte. */
    SLACK_KIB = 4096,
    SLACK_BYTES_PER_CLIENT = 1024,
};

enum fate {
    FATE_FINISHES,
    FATE_EXITS_WITHOUT_CLOSING,
    FATE_SENDER_KILLED,
    FATE_RECEIVER_KILLED,
    FATE_BOTH_KILLED_AT_RANDOM,
};

struct holdings {
    uint64_t memory_kib, fds, mappings;
};

static unsigned clients_wanted;
static struct ferryd *daemons[2];
static enum fate fate;

static void be_a_client(bool sends)
{
    struct stream stream = {.seed = 1,
                            .count = fate <= FATE_EXITS_WITHOUT_CLOSING ? 8 : 0,
                            .size_max = 64 * KIB,
                            .depth = 2,
                            .memory = sends ? &shared_memory : &private_memory};
    job_start();
    void *comm = sends ? job_connect(0) : job_accept(0);
    partner_meet();
    rank_announce();
    enum net_result result = (sends ? stream_send : stream_receive)(comm, &stream);
    assert_int_equal(result, stream.count ? NET_SUCCESS : NET_REMOTE_ERROR);
    if (fate != FATE_EXITS_WITHOUT_CLOSING)
        OK((sends ? job.net.close_send : job.net.close_recv)(comm));
}

static void be_a_sender(void)
{
    be_a_client(true);
}

static void be_a_receiver(void)
{
    be_a_client(false);
}

static void meet_fate(struct pair pair)
{
    if (fate == FATE_BOTH_KILLED_AT_RANDOM) {
        usleep((unsigned)random() % 10000);
        /* So that neither sees the other go, and complains. */
        CHECK(kill(pair.sender->pid, SIGSTOP) == 0 && kill(pair.receiver->pid, SIGSTOP) == 0);
        rank_kill(pair.sender);
        rank_kill(pair.receiver);
    } else if (fate >= FATE_SENDER_KILLED) {
        rank_await(pair.sender);
        rank_await(pair.receiver);
        rank_kill(fate == FATE_SENDER_KILLED ? pair.sender : pair.receiver);
    }
}

static void run_clients(unsigned count)
{
    for (unsigned round = 0; round * 2 * PAIRS_AT_ONCE < count; round++) {
        struct pair pairs[PAIRS_AT_ONCE];
        for (fate = 0; fate < (enum fate)PAIRS_AT_ONCE; fate++) {
            pairs[fate] =
                pair_start(daemons[round % 2], be_a_sender, daemons[!(round % 2)], be_a_receiver);
            meet_fate(pairs[fate]);
        }
        for (unsigned i = 0; i < PAIRS_AT_ONCE; i++)
            pair_finish(pairs[i]);
        rank_kill_all();
    }
}

static uint64_t count_client_mappings(pid_t pid)
{
    char line[512];
    uint64_t count = 0;
    snprintf(line, sizeof line, "/proc/%d/maps", pid);
    FILE *maps = fopen(line, "re");
    CHECK(maps);
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "/memfd:ferry") || strstr(line, "/dev/zero");
    fclose(maps);
    return count;
}

static struct holdings holdings_of(struct ferryd *ferryd)
{
    ferryd_await_idle(ferryd);
    return (struct holdings){process_status(ferryd->pid, "RssAnon:", 10),
                             ferryd_stats(ferryd)->open_fds, count_client_mappings(ferryd->pid)};
}

static void the_daemons_return_to_their_baseline(void)
{
    struct holdings before[2];
    for (enum side side = NEAR; side <= FAR; side++)
        daemons[side] = FERRYD_RUN(side, "log.level=error", "engine.spin=50us");
    /* This opens the fabric, and fills the lists of ended jobs and of events. */
    run_clients(clients_wanted / 5);
    /* Channels between daemons are closed at the next tick after their last connection. */
    usleep(1500 * 1000);
    for (enum side side = NEAR; side <= FAR; side++)
        before[side] = holdings_of(daemons[side]);

    run_clients(clients_wanted);
    for (enum side side = NEAR; side <= FAR; side++) {
        AWAIT(holdings_of(daemons[side]).fds <= before[side].fds);
        struct holdings after = holdings_of(daemons[side]);
        printf("# %u clients on two daemons: %ju KiB and %ju fds, then %ju and %ju\n",
               clients_wanted, (uintmax_t)before[side].memory_kib, (uintmax_t)before[side].fds,
               (uintmax_t)after.memory_kib, (uintmax_t)after.fds);
        assert_int_equal(after.mappings, 0);
        /* Under ASan, freed memory is held back, and leaks are found when the daemon exits. */
        CHECK(SANITIZED || after.memory_kib <= before[side].memory_kib + SLACK_KIB +
                                                   clients_wanted * SLACK_BYTES_PER_CLIENT / KIB);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE(the_daemons_return_to_their_baseline)};
    (void)argc;
    clients_wanted = take_option(argv, "--clients", 100);
    return HARNESS_RUN(argv, NULL, cases);
}
