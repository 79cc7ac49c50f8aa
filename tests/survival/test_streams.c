/* The TCP fabric between real daemons: its one port, its descriptors and its fences. */
#include <dirent.h>
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

#include "proto/stream.h"
#include "tests/survival/bystander.h"

enum {
    TCP_STATE_LISTEN = 10,
    CONNECTIONS = 300,
    CLOSES = 24,
};

static unsigned count_sockets(pid_t pid, const char *name)
{
    char path[64], target[64];
    unsigned count = 0;
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *fds = opendir(path);
    CHECK(fds);
    for (const struct dirent *entry; (entry = readdir(fds));)
        count += readlinkat(dirfd(fds), entry->d_name, target, sizeof target) > 0 &&
                 strncmp(target, name, strlen(name)) == 0;
    closedir(fds);
    return count;
}

static uint16_t port_of(struct ferryd *ferryd)
{
    return (uint16_t)strtoul(strrchr(peer_address(ferryd), ':') + 1, NULL, 10);
}

/* All of them must be on the port that it tells its peers. */
static unsigned count_listeners(struct ferryd *ferryd)
{
    unsigned count = 0;
    for (int v6 = 0; v6 < 2; v6++) {
        char line[256], port[8], state[8], inode[24], name[40];
        FILE *table = fopen(v6 ? "/proc/net/tcp6" : "/proc/net/tcp", "re");
        while (table && fgets(line, sizeof line, table)) {
            if (sscanf(line, "%*s %*[^:]:%7s %*s %7s %*s %*s %*s %*s %*s %23s", port, state,
                       inode) != 3 ||
                strtoul(state, NULL, 16) != TCP_STATE_LISTEN)
                continue;
            snprintf(name, sizeof name, "socket:[%s]", inode);
            if (count_sockets(ferryd->pid, name)) {
                CHECK(strtoul(port, NULL, 16) == port_of(ferryd));
                count++;
            }
        }
        if (table)
            fclose(table);
    }
    return count;
}

static void a_busy_daemon_has_one_port_and_no_libfabric(void)
{
    bystander_arrive();
    CHECK(count_listeners(near) == 1 && count_listeners(far) == 1);
    CHECK(!ferryd_has_loaded(near, "libfabric") && !ferryd_has_loaded(far, "libfabric"));
    bystander_leave();
}

/* The data still goes to the NIC's own address, 127.0.0.1. */
static void a_nic_that_peers_listen_misses_gets_the_same_port(void)
{
    struct ferryd *ferryd = FERRYD_RUN(NEAR, "peers.listen=[::1]:0");
    rank_run(ferryd, talk_to_self);
    CHECK(count_listeners(ferryd) == 2);

    /* Set-up is still only where the operator put it. */
    int socket = connect_on_loopback(port_of(ferryd));
    char byte;
    CHECK(write(socket, "\0\0\0\0", 4) == 4 && read(socket, &byte, 1) <= 0);
    close(socket);
}

static void one_listener_serves_both_families(void)
{
    struct ferryd *ferryd = FERRYD_RUN(NEAR, "peers.listen=[::]:0", "peers.advertise=::1");
    rank_run(ferryd, talk_to_self);
    CHECK(count_listeners(ferryd) == 1);
}

static void daemons_share_loopback_at_addresses_of_their_own(void)
{
    struct ferryd *ferryd = FERRYD_RUN(NEAR, "peers.listen=127.0.0.2:0");
    rank_run(ferryd, talk_to_self);
    CHECK(count_listeners(ferryd) == 1);
}

static void a_stream_with_no_proof_is_sent_nothing(void)
{
    const struct stream_frame hello = {STREAM_MARK + STREAM_HELLO_BULK, .link = 1, .queue = 1};
    const size_t sizes[] = {2, 4, 5, sizeof hello};
    bystander_arrive();
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        int socket = connect_on_loopback(port_of(near));
        char byte;
        CHECK(write(socket, &hello, sizes[i]) == (ssize_t)sizes[i]);
        bystander_check();
        if (sizes[i] < sizeof hello)
            CHECK(shutdown(socket, SHUT_WR) == 0);
        CHECK(read(socket, &byte, 1) == 0);
        close(socket);
    }
    bystander_leave();
}

static void send_on_many(void)
{
    job_start();
    for (int i = 0; i < CONNECTIONS; i++) {
        void *sender = job_connect(0);
        static struct buffer message;
        if (!i)
            message = buffer_new(sender, &shared_memory, MIB);
        job_wait(job_send(sender, &message, 0));
        if (i == 0 || i == CONNECTIONS - 1)
            rank_pause();
    }
}

static void receive_on_many(void)
{
    job_start();
    for (int i = 0; i < CONNECTIONS; i++) {
        void *receiver = job_accept(0);
        static struct buffer room;
        if (!i)
            room = buffer_new(receiver, &shared_memory, MIB);
        job_wait(job_receive(receiver, &room, 0));
    }
    rank_pause();
}

static void sockets_do_not_grow_with_connections(void)
{
    struct ferryd *from = FERRYD_RUN(NEAR, "engine.workers=2", "engine.spin=50us");
    struct ferryd *to = FERRYD_RUN(FAR, "engine.workers=2", "engine.spin=50us");
    struct pair pair = pair_start(from, send_on_many, to, receive_on_many);
    rank_await(pair.sender);
    unsigned before = count_sockets(from->pid, "socket:") + count_sockets(to->pid, "socket:");
    rank_resume(pair.sender);
    rank_await(pair.sender);
    rank_await(pair.receiver);
    /* The ends of a stream or two that the first connection had no need for yet. */
    CHECK(count_sockets(from->pid, "socket:") + count_sockets(to->pid, "socket:") <= before + 4);
    rank_resume(pair.sender);
    rank_resume(pair.receiver);
    pair_finish(pair);
}

static void send_long_messages(void)
{
    job_start();
    void *sender = job_connect(0);
    struct buffer message = buffer_new(sender, &shared_memory, 32 * MIB);
    buffer_fill(&message, 1);
    for (bool more = true; more; partner_hear(&more, sizeof more))
        job_wait(job_send(sender, &message, 0));
    buffer_free(&message);
}

static void receive_while_closing_others(void)
{
    job_start();
    void *receiver = job_accept(0);
    struct buffer room = buffer_new(receiver, &shared_memory, 32 * MIB + KIB);
    struct buffer message = buffer_part(&room, 0, 32 * MIB);
    struct buffer unused = buffer_part(&room, 32 * MIB, KIB);
    unsigned closes = 0;
    for (bool more = true; more; partner_tell(&more, sizeof more)) {
        void *request = job_receive(receiver, &message, 0);
        do {
            void *other_sender, *other_receiver;
            job_connect_to_self(&other_sender, &other_receiver);
            job_receive(other_receiver, &unused, 0);
            /* Time for the daemon to announce the receive, after which closing takes a fence. */
            usleep(2000);
            OK(job.net.close_recv(other_receiver));
            OK(job.net.close_send(other_sender));
            closes++;
        } while (!job_is_done(request));
        more = closes < CLOSES;
    }
    buffer_check(&message, 1);
    buffer_free(&room);
}

static void closing_with_receives_posted_restarts_no_other_connection(void)
{
    struct ferryd *from = FERRYD_RUN(NEAR, "engine.spin=50us");
    struct ferryd *to = FERRYD_RUN(FAR, "engine.spin=50us");
    pair_run(from, send_long_messages, to, receive_while_closing_others);
    CHECK(ferryd_stats(from)->resumes == 0);
}

static const char *needs_ipv6(void)
{
    struct sockaddr_in6 address = {AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool works = fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0;
    close(fd);
    return works ? NULL : "needs IPv6 on loopback";
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(a_busy_daemon_has_one_port_and_no_libfabric),
        CASE_IF(a_nic_that_peers_listen_misses_gets_the_same_port, needs_ipv6),
        CASE_IF(one_listener_serves_both_families, needs_ipv6),
        CASE(daemons_share_loopback_at_addresses_of_their_own),
        CASE(a_stream_with_no_proof_is_sent_nothing),
        CASE(sockets_do_not_grow_with_connections),
        CASE(closing_with_receives_posted_restarts_no_other_connection),
    };
    (void)argc;
    return HARNESS_RUN(argv, bystander_prepare, cases);
}
