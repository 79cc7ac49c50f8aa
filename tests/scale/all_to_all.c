/* all-to-all PLUGIN RUNTIME_DIR...
 *
 * Starts one rank on each daemon. Every rank connects to every other, and sends it checked
 * messages of several sizes. Once all have finished, it prints "done" and holds the connections
 * until its standard input ends, so that the daemons can be looked at. */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "client/bench/plugin.h"

enum {
    RANKS_MAX = 256,
    BUFFER_SIZE = 256 << 10,
    PATIENCE_SECONDS = 300,
    /* There may be far more ranks than cores. */
    POLL_PAUSE_US = 5000,
};

static const size_t sizes[] = {8, 4096, 40000, BUFFER_SIZE, 16};

static struct board {
    atomic_int listening, connected, finished, released;
    char handles[RANKS_MAX][RANKS_MAX][NET_HANDLE_SIZE];
} * board;

struct partner {
    void *listener, *sender, *receiver, *send, *receive;
    uint64_t *out, *in;
};

static struct plugin plugin;
static struct partner partners[RANKS_MAX];
static int ranks, me;

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "rank %d: %s\n", me, what);
    exit(1);
}

static void check(enum net_result result)
{
    require(result == NET_SUCCESS, plugin_result_name(result));
}

static void meet(atomic_int *arrivals)
{
    for (++*arrivals; *arrivals < ranks;)
        usleep(10 * POLL_PAUSE_US);
}

static void connect_all(void)
{
    for (int other = 0; other < ranks; other++)
        if (other != me)
            check(plugin_listen(&plugin, 0, board->handles[me][other], &partners[other].listener));
    meet(&board->listening);
    for (int missing = 1; missing; usleep(POLL_PAUSE_US)) {
        missing = 0;
        for (int other = 0; other < ranks; other++) {
            struct partner *partner = &partners[other];
            if (other == me)
                continue;
            if (!partner->sender)
                check(plugin_connect(&plugin, 0, board->handles[other][me], &partner->sender));
            if (!partner->receiver)
                check(plugin_accept(&plugin, partner->listener, &partner->receiver));
            missing += !partner->sender || !partner->receiver;
        }
    }
    meet(&board->connected);
}

static uint64_t word(int from, int to, size_t size, size_t index)
{
    return ((uint64_t)from << 56 | (uint64_t)to << 48 | size << 24 | index) *
           UINT64_C(0x9e3779b97f4a7c15);
}

static void post(int other, size_t size, void *region)
{
    struct partner *partner = &partners[other];
    for (size_t i = 0; i < size / 8; i++)
        partner->out[i] = word(me, other, size, i);
    check(plugin_irecv(&plugin, partner->receiver, 1, (void *[]){partner->in},
                       (size_t[]){BUFFER_SIZE}, (int[]){0}, &region, &partner->receive));
    check(plugin_isend(&plugin, partner->sender, partner->out, size, 0, region, &partner->send));
    require(partner->send && partner->receive, "an idle connection took no request");
}

static void await(void **request, size_t expected)
{
    int done = 0, size = 0;
    for (check(plugin.net.test(*request, &done, &size)); !done;
         check(plugin.net.test(*request, &done, &size)))
        usleep(POLL_PAUSE_US);
    require((size_t)size == expected, "a message has the wrong size");
    *request = NULL;
}

static void exchange(size_t size, void *region)
{
    for (int other = 0; other < ranks; other++)
        if (other != me)
            post(other, size, region);
    for (int other = 0; other < ranks; other++) {
        if (other == me)
            continue;
        await(&partners[other].receive, size);
        await(&partners[other].send, size);
        for (size_t i = 0; i < size / 8; i++)
            require(partners[other].in[i] == word(other, me, size, i), "a message is corrupt");
    }
}

static void run_rank(const char *path, const char *runtime_dir)
{
    size_t bytes = (size_t)ranks * 2 * BUFFER_SIZE;
    uint64_t *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    void *region;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("FERRY_RUNTIME_DIR", runtime_dir, 1);
    require(memory != MAP_FAILED && plugin_load(&plugin, path, 0), plugin.error);
    check(plugin_init(&plugin, 1, NULL));
    connect_all();
    check(plugin_reg_mr(&plugin, partners[!me].sender, memory, bytes, NET_POINTER_HOST, &region));
    for (int other = 0; other < ranks; other++) {
        partners[other].out = memory + (size_t)other * 2 * BUFFER_SIZE / 8;
        partners[other].in = partners[other].out + BUFFER_SIZE / 8;
    }
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        exchange(sizes[i], region);
    for (board->finished++; !board->released;)
        usleep(20 * POLL_PAUSE_US);
}

/* Returns how long it took. */
static double await_all(const atomic_int *arrivals)
{
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (; *arrivals < ranks; usleep(POLL_PAUSE_US))
        require(waitpid(-1, NULL, WNOHANG) == 0, "a rank has failed");
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)(now.tv_sec - start.tv_sec) + (double)(now.tv_nsec - start.tv_nsec) / 1e9;
}

int main(int argc, char **argv)
{
    ranks = argc - 2;
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(ranks >= 2 && ranks <= RANKS_MAX && board != MAP_FAILED,
            "usage: all-to-all PLUGIN RUNTIME_DIR RUNTIME_DIR...");
    for (me = 0; me < ranks; me++) {
        if (fork() == 0) {
            run_rank(argv[1], argv[2 + me]);
            _exit(0);
        }
    }
    alarm(PATIENCE_SECONDS);
    double setup = await_all(&board->connected), traffic = await_all(&board->finished);
    printf("done: %d connections set up in %.1f s; %zu checked messages in %.1f s\n",
           ranks * (ranks - 1), setup, sizeof sizes / sizeof *sizes * (size_t)(ranks * (ranks - 1)),
           traffic);
    fflush(stdout);
    while (getchar() != EOF) {
    }
    board->released = 1;
    for (int status; wait(&status) > 0;)
        require(status == 0, "a rank has failed");
    return 0;
}
