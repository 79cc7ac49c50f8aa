/* One rank of a training job, which drives the real plugin and its profiler table as NCCL does.
 *
 * trainer PLUGIN DIRECTORY RANK RANKS PATTERN SEED [OPTION]...
 *
 * Ranks meet through files in DIRECTORY. Each step computes for an uneven time, then all-reduces in
 * one communicator by PATTERN, which is ring or tree, and 8 bytes in a second. With the pattern
 * stream, rank 0 only sends to rank 1. With deadlock, all receive first. It prints "running" once
 * it is connected, and takes the faults in take_order from standard input. The options are: old,
 * for an NCCL with no communicators or profiler; brittle, to exit on an error and not hang; proxy,
 * to send for another rank as under PXN; and steps=N. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "client/bench/plugin.h"
#include "client/nccl/profiler_abi.h"

enum {
    CHUNK = 16 << 10,
    TREE_CHUNK = 256 << 10,
    MEMORY = 1 << 20,
    /* As NCCL's proxy posts. */
    AHEAD = 8,
    /* There are far more ranks than cores. */
    POLL_US = 1000,
    PROXIED_FOR = 100,
};

enum neighbour {
    NEXT,
    PREVIOUS,
    PARENT,
    LEFT,
    RIGHT,
    NEIGHBOURS,
};

struct connection {
    int peer;
    void *listener, *comm, *requests[AHEAD];
    unsigned posted, done;
};

static struct communicator {
    struct plugin plugin;
    void *profiled;
    struct connection to[NEIGHBOURS], from[NEIGHBOURS];
} communicators[2];

static const struct profiler_table *profiler;
static const char *directory;
static int rank, ranks;
static bool is_old, is_brittle, is_proxy, gpu_is_stuck;
static char *memory;
static void *region;

__attribute__((noreturn)) static void hang(void)
{
    for (;;)
        pause();
}

static void check(enum net_result result)
{
    if (result == NET_SUCCESS)
        return;
    if (!is_brittle)
        hang();
    exit(EXIT_FAILURE);
}

static int peer_of(enum neighbour which)
{
    int peers[] = {(rank + 1) % ranks, (rank + ranks - 1) % ranks, rank ? (rank - 1) / 2 : -1,
                   2 * rank + 1, 2 * rank + 2};
    return peers[which] < ranks ? peers[which] : -1;
}

static char *handle_file(char *path, unsigned index, enum neighbour which, int from, int to)
{
    snprintf(path, PATH_MAX, "%s/%u-%s-%d-%d", directory, index, which < PARENT ? "ring" : "tree",
             from, to);
    return path;
}

static void offer(unsigned index, enum neighbour which)
{
    struct connection *from = &communicators[index].from[which];
    char path[PATH_MAX], handle[NET_HANDLE_SIZE] = "";
    from->peer = which == NEXT ? -1 : peer_of(which);
    if (from->peer < 0)
        return;
    check(plugin_listen(&communicators[index].plugin, 0, handle, &from->listener));
    int fd = open(handle_file(path, index, which, from->peer, rank), O_WRONLY | O_CREAT, 0666);
    check(write(fd, handle, sizeof handle) == sizeof handle ? NET_SUCCESS : NET_SYSTEM_ERROR);
    close(fd);
}

static void join(unsigned index, enum neighbour which)
{
    struct connection *to = &communicators[index].to[which];
    char path[PATH_MAX], handle[NET_HANDLE_SIZE];
    to->peer = which == PREVIOUS ? -1 : peer_of(which);
    for (ssize_t size = 0; to->peer >= 0 && size != sizeof handle; usleep(POLL_US)) {
        int fd = open(handle_file(path, index, which, rank, to->peer), O_RDONLY);
        size = fd < 0 ? 0 : read(fd, handle, sizeof handle);
        if (fd >= 0)
            close(fd);
    }
    for (; to->peer >= 0 && !to->comm; usleep(POLL_US))
        check(plugin_connect(&communicators[index].plugin, 0, handle, &to->comm));
}

static void set_up(const char *path, uint64_t seed)
{
    struct plugin plugin;
    int mask;
    check(plugin_load(&plugin, path, is_old ? 8 : 0) ? NET_SUCCESS : NET_SYSTEM_ERROR);
    profiler = is_old ? NULL : dlsym(plugin.library, PROFILER_SYMBOL);
    for (unsigned i = 0; i < 2; i++) {
        struct communicator *each = &communicators[i];
        uint64_t hash = UINT64_C(0xabc0000000000000) + (seed << 8) + i;
        each->plugin = plugin;
        check(plugin_init(&each->plugin, hash, NULL));
        if (profiler)
            check(profiler->init(&each->profiled, hash, &mask, NULL, ranks, ranks, rank, NULL));
        for (enum neighbour which = 0; which < NEIGHBOURS; which++)
            offer(i, which);
    }
    for (unsigned i = 0; i < 2 * NEIGHBOURS; i++)
        join(i / NEIGHBOURS, i % NEIGHBOURS);
    for (unsigned i = 0; i < 2 * NEIGHBOURS; i++) {
        struct communicator *each = &communicators[i / NEIGHBOURS];
        struct connection *from = &each->from[i % NEIGHBOURS];
        for (; from->listener && !from->comm; usleep(POLL_US))
            check(plugin_accept(&each->plugin, from->listener, &from->comm));
        if (from->listener)
            check(plugin.net.close_listen(from->listener));
    }
    memory =
        mmap(NULL, (size_t)2 * MEMORY, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    check(plugin_reg_mr(&plugin, communicators->to[NEXT].comm, memory, (size_t)2 * MEMORY,
                        NET_POINTER_HOST, &region));
}

static int tag_of(int sender)
{
    return is_proxy ? sender + PROXIED_FOR : sender;
}

static void await(struct connection *connection, unsigned count)
{
    while (connection->comm && connection->done < count) {
        int done = 0;
        check(communicators->plugin.net.test(connection->requests[connection->done % AHEAD], &done,
                                             NULL));
        connection->done += done;
        if (!done)
            usleep(POLL_US);
    }
}

static void post_receive(struct connection *from, size_t size)
{
    if (!from->comm)
        return;
    void **request = &from->requests[from->posted++ % AHEAD];
    for (*request = NULL; !*request;)
        check(plugin_irecv(&communicators->plugin, from->comm, 1, (void *[]){memory + MEMORY},
                           &size, (int[]){tag_of(from->peer)}, &region, request));
}

static void post_send(struct connection *to, size_t size)
{
    if (!to->comm)
        return;
    if (gpu_is_stuck)
        hang();
    if (to->posted >= AHEAD)
        await(to, to->posted - AHEAD + 1);
    void **request = &to->requests[to->posted++ % AHEAD];
    for (*request = NULL; !*request;)
        check(plugin_isend(&communicators->plugin, to->comm, memory, size, tag_of(rank), region,
                           request));
}

static void reduce_by_ring(struct communicator *in)
{
    struct connection *from = &in->from[PREVIOUS], *to = &in->to[NEXT];
    unsigned end = from->done + 2 * ((unsigned)ranks - 1);
    while (from->done < end) {
        while (from->posted < end && from->posted < from->done + AHEAD)
            post_receive(from, CHUNK);
        post_send(to, CHUNK);
        await(from, from->done + 1);
    }
    await(to, to->posted);
}

static void reduce_by_tree(struct communicator *in, size_t size)
{
    for (enum neighbour which = PARENT; which < NEIGHBOURS; which++)
        post_receive(&in->from[which], size);
    await(&in->from[LEFT], in->from[LEFT].posted);
    await(&in->from[RIGHT], in->from[RIGHT].posted);
    post_send(&in->to[PARENT], size);
    await(&in->from[PARENT], in->from[PARENT].posted);
    post_send(&in->to[LEFT], size);
    post_send(&in->to[RIGHT], size);
    for (enum neighbour which = PARENT; which < NEIGHBOURS; which++)
        await(&in->to[which], in->to[which].posted);
}

static void call(struct communicator *in, uint64_t type, const char *name, size_t bytes)
{
    struct profiler_event event = {
        type, .collective = {.name = name, .count = bytes / 4, .data_type = "ncclFloat32"}};
    void *handle;
    if (profiler)
        check(profiler->start_event(in->profiled, &handle, &event));
}

static void reduce_loss(void)
{
    call(&communicators[1], PROFILER_COLLECTIVE_CALL, "AllReduce", 8);
    reduce_by_tree(&communicators[1], 8);
}

__attribute__((noreturn)) static void close_and_exit(void)
{
    for (unsigned i = 0; i < 2; i++) {
        if (profiler)
            check(profiler->finalize(communicators[i].profiled));
        check(plugin_finalize(&communicators[i].plugin));
    }
    exit(EXIT_SUCCESS);
}

/* Returns the name of the step's collective. */
static const char *take_order(unsigned *late_ms)
{
    char order[64] = "";
    if (read(STDIN_FILENO, order, sizeof order - 1) <= 0)
        return "AllReduce";
    gpu_is_stuck = strcmp(order, "gpu") == 0 || strcmp(order, "mismatch") == 0;
    if (strncmp(order, "late ", 5) == 0)
        *late_ms = (unsigned)strtoul(order + 5, NULL, 10);
    if (strcmp(order, "skip") == 0)
        hang();
    if (strcmp(order, "stop") == 0)
        raise(SIGSTOP);
    if (strcmp(order, "exit") == 0)
        exit(EXIT_FAILURE);
    if (strcmp(order, "swap") == 0)
        reduce_loss();
    return strcmp(order, "mismatch") == 0 ? "AllGather" : "AllReduce";
}

__attribute__((noreturn)) static void stream(void)
{
    struct connection *from = &communicators->from[PREVIOUS];
    for (;;) {
        if (!rank) {
            post_send(&communicators->to[NEXT], MEMORY);
            continue;
        }
        while (from->posted < from->done + AHEAD)
            post_receive(from, MEMORY);
        await(from, from->done + 1);
    }
}

/* Everyone receives before sending. */
__attribute__((noreturn)) static void deadlock(void)
{
    call(communicators, PROFILER_EXCHANGE_CALL, "Recv", CHUNK);
    post_receive(&communicators->from[PREVIOUS], CHUNK);
    hang();
}

int main(int argc, char **argv)
{
    if (argc < 7)
        return 2;
    const char *pattern = argv[5];
    unsigned seed = (unsigned)strtoul(argv[6], NULL, 10), late_ms = 0, steps = UINT_MAX;
    directory = argv[2];
    rank = (int)strtol(argv[3], NULL, 10);
    ranks = (int)strtol(argv[4], NULL, 10);
    for (int i = 7; i < argc; i++) {
        is_old |= strcmp(argv[i], "old") == 0;
        is_brittle |= strcmp(argv[i], "brittle") == 0;
        is_proxy |= strcmp(argv[i], "proxy") == 0;
        steps =
            strncmp(argv[i], "steps=", 6) == 0 ? (unsigned)strtoul(argv[i] + 6, NULL, 10) : steps;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    fcntl(STDIN_FILENO, F_SETFL, O_NONBLOCK);
    set_up(argv[1], seed);
    puts("running");
    fflush(stdout);
    if (strcmp(pattern, "stream") == 0)
        stream();
    if (strcmp(pattern, "deadlock") == 0)
        deadlock();

    /* Steps differ in length for all ranks alike, and for each by itself. */
    unsigned own_seed = seed * 1000 + (unsigned)rank;
    for (unsigned step = 0; step < steps; step++) {
        unsigned common = 20 + (unsigned)rand_r(&seed) % 60,
                 own = (unsigned)rand_r(&own_seed) % 200;
        usleep(1000 * (common + (own ? own % 30 : 300) + late_ms));
        call(communicators, PROFILER_COLLECTIVE_CALL, take_order(&late_ms), TREE_CHUNK);
        if (strcmp(pattern, "ring") == 0)
            reduce_by_ring(communicators);
        else
            reduce_by_tree(communicators, TREE_CHUNK);
        reduce_loss();
    }
    close_and_exit();
}
