/* How the set-up and memory of a one-sided group grow with its ranks, which are all in one process
 * on one daemon. Each rank signals the next one, or else every one. */
#include <stdio.h>
#include <unistd.h>

#include "tests/integration/windows.h"
#include "tests/survival/tools.h"

enum {
    RANKS_MAX = 64
};

static unsigned ranks, peers;

static double resident_kib(pid_t pid)
{
    return (double)process_status(pid, "VmRSS:", 10);
}

static void make_group(void)
{
    static struct member members[RANKS_MAX];
    static struct buffer windows[RANKS_MAX];
    gin_start();
    double own = resident_kib(getpid()), daemons = resident_kib(own_ferryd()->pid);
    uint64_t began = clock_now();
    for (unsigned rank = 0; rank < ranks; rank++)
        member_listen(&members[rank], rank);
    for (unsigned rank = 0; rank < ranks; rank++) {
        member_connect(&members[rank], members, ranks);
        windows[rank] = window_new(&members[rank], &shared_memory, 8, 0);
    }
    for (unsigned i = 0; i < ranks * peers; i++)
        member_signal(&members[i / peers], 0, (i / peers + 1 + i % peers) % ranks,
                      &windows[i / peers], 0, 1);
    for (unsigned finished = 0; finished < ranks;) {
        finished = 0;
        for (unsigned rank = 0; rank < ranks; rank++)
            finished +=
                !gin->progress(members[rank].set) && window_word(&windows[rank], 0) == peers;
    }
    printf("# %2u ranks, each to %2u: for each rank %.2f ms, %.0f KiB in the job and %.0f KiB in "
           "the daemon\n",
           ranks, peers, to_ms(clock_now() - began) / ranks, (resident_kib(getpid()) - own) / ranks,
           (resident_kib(own_ferryd()->pid) - daemons) / ranks);
    for (unsigned rank = 0; rank < ranks; rank++)
        member_close(&members[rank]);
}

static void groups_grow_with_the_peers_in_use(void)
{
    for (unsigned to_all = 0; to_all < 2; to_all++) {
        for (ranks = 8; ranks <= RANKS_MAX; ranks *= 2) {
            struct ferryd *ferryd = FERRYD_RUN(NEAR, "engine.workers=1");
            peers = to_all ? ranks - 1 : 1;
            rank_run(ferryd, make_group);
            ferryd_stop(ferryd);
        }
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE(groups_grow_with_the_peers_in_use)};
    (void)argc;
    return HARNESS_RUN(argv, NULL, cases);
}
