/* What the TCP back end promises beyond fabric.h. The test itself plays the peers that misbehave.
 */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/topology/sysfs.h"
#include "daemon/fabric/tcp/tcp.h"
#include "tests/fabric/rig.h"

enum {
    MIB = 1 << 20,
    CHUNK = 512 << 10,
};

static unsigned count_fds(void)
{
    struct sysfs_listing fds = sysfs_list("/proc/self", "fd");
    unsigned count = fds.count;
    sysfs_listing_free(&fds);
    return count;
}

static struct fabric_endpoint *new_job(const struct end *end)
{
    struct error why;
    return must(ops->endpoint_open(end->queue, end->domain, &why), &why);
}

static void post_bulk(struct pair *pair, uint32_t from, uint32_t to, uint32_t immediate)
{
    for (uint32_t offset = from; offset < to; offset += CHUNK)
        assert_int_equal(rig_write(pair, offset, CHUNK, immediate), FABRIC_POSTED);
}

static struct pair *warm_pair(void)
{
    struct pair *pair = rig_pair(near, far);
    post_bulk(pair, 0, CHUNK, 0);
    unsigned landed = far->landed[0];
    RIG_UNTIL(far->landed[0] > landed);
    rig_prove(pair);
    return pair;
}

static struct stream_address address_of(const struct side *side)
{
    struct stream_address address;
    memcpy(&address, side->address.bytes, sizeof address);
    return address;
}

static void put(int socket, struct stream_frame frame)
{
    frame.type += STREAM_MARK;
    assert_int_equal(send(socket, &frame, sizeof frame, MSG_NOSIGNAL), sizeof frame);
}

/* The next frame; its type is 0 if the stream has ended. */
static struct stream_frame get(int socket)
{
    struct stream_frame frame = {.type = STREAM_MARK};
    RIG_UNTIL(recv(socket, &frame, sizeof frame, MSG_DONTWAIT) >= 0 || errno != EAGAIN);
    frame.type -= STREAM_MARK;
    return frame;
}

static int say_hello(struct stream_address address, enum stream_frame_type hello)
{
    struct socket_address port = {.port = address.port};
    struct sockaddr_storage system;
    memcpy(&port.ip, address.ip, sizeof port.ip);
    socklen_t size = socket_address_to_system(&port, &system);
    int fd = socket(system.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&system, size), 0);
    put(fd, (struct stream_frame){hello, .link = address.link, .secret = address.secret,
                                  .queue = address.queue});
    return fd;
}

/* A stream to a new target at the far end. */
static int open_stream(struct side *target, enum stream_frame_type hello)
{
    rig_open(target, far, FABRIC_TARGET);
    int fd = say_hello(address_of(target), hello);
    assert_int_equal(get(fd).type, STREAM_WELCOME);
    return fd;
}

TEST(fences_neither_break_nor_restart_a_long_message)
{
    struct pair *pair = warm_pair();
    memset(near->memory, 0xab, MEMORY_SIZE);
    post_bulk(pair, MIB, MEMORY_SIZE, 1);
    unsigned fences = 0;
    for (; far->landed[1] < (MEMORY_SIZE - MIB) / CHUNK; fences++) {
        struct pair *other = rig_pair(near, far);
        post_bulk(other, 0, MIB, 2);
        rig_turn();
        rig_close(&other->target, true);
        rig_turn();
        rig_close(&other->writer, false);
    }
    assert_true(fences > 3);
    assert_false(pair->writer.broken || pair->target.broken);
    assert_int_equal(memcmp(far->memory + MIB, near->memory + MIB, MEMORY_SIZE - MIB), 0);
}

TEST(a_write_that_is_given_up_half_way_lands_only_its_own_bytes_and_never_counts)
{
    struct pair *other = warm_pair(), *pair = warm_pair();
    memset(near->memory, 0xab, 4 * MIB);
    assert_int_equal(rig_write(pair, 0, 4 * MIB, 1), FABRIC_POSTED);
    RIG_UNTIL(far->memory[0]);
    rig_close(&pair->writer, false);
    rig_poll(near, 16);
    assert_int_equal(near->done, near->posted);

    memset(near->memory, 0xcd, 4 * MIB);
    post_bulk(other, 4 * MIB, 5 * MIB, 2);
    RIG_UNTIL(far->landed[2] == 2);
    assert_int_equal(far->landed[1], 0);
    assert_int_equal(far->memory[0], 0xab);
    assert_int_equal(memcmp(far->memory, far->memory + 1, 4 * MIB - 1), 0);
}

TEST(pages_that_are_gone_break_no_other_link_on_the_stream)
{
    for (int at_source = 0; at_source < 2; at_source++) {
        struct pair *pair = warm_pair(), *other = warm_pair();
        int memory_fd = at_source ? near->memory_fd : far->memory_fd;
        unsigned landed = far->landed[2];
        assert_int_equal(ftruncate(memory_fd, 8 * MIB), 0);
        post_bulk(other, 0, MIB, 2);
        assert_int_equal(rig_write(pair, 7 * MIB, 2 * MIB, 1), FABRIC_POSTED);
        post_bulk(other, MIB, 2 * MIB, 2);
        RIG_UNTIL(pair->writer.broken && far->landed[2] == landed + 4);
        assert_says(pair->writer.error.text, at_source ? "behind a send" : "behind its receive");
        assert_int_equal(far->landed[1], 0);
        rig_prove(other);
        assert_int_equal(ftruncate(memory_fd, MEMORY_SIZE), 0);
    }
}

TEST(small_things_overtake_bulk)
{
    struct pair *pair = warm_pair();
    unsigned packets = far->packets;
    post_bulk(pair, 0, MEMORY_SIZE, 1);
    rig_turn();
    assert_int_equal(rig_write(pair, 0, 16384, 2), FABRIC_POSTED);
    assert_int_equal(rig_send(&pair->writer, 8), FABRIC_POSTED);
    RIG_UNTIL(far->landed[2] && far->packets > packets);
    assert_true(far->landed[1] < MEMORY_SIZE / CHUNK / 2);
}

TEST(jobs_take_turns_however_many_links_each_has)
{
    struct fabric_endpoint *first = near->endpoint, *second = near->endpoint = new_job(near);
    struct pair *modest = warm_pair();
    near->endpoint = first;
    for (int i = 0; i < 32; i++)
        post_bulk(rig_pair(near, far), 0, MIB, 1);
    post_bulk(modest, 0, 2 * MIB, 2);
    RIG_UNTIL(far->landed[2] == 4);
    assert_true(far->landed[1] <= 8);
    rig_close(&modest->writer, false);
    ops->endpoint_close(second);
}

TEST(descriptors_grow_with_neither_links_nor_jobs)
{
    unsigned idle = count_fds();
    struct pair *pairs[50];
    struct fabric_endpoint *jobs[COUNT_OF(pairs)][2], *own[2] = {near->endpoint, far->endpoint};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        jobs[i][0] = near->endpoint = new_job(near);
        jobs[i][1] = far->endpoint = new_job(far);
        pairs[i] = warm_pair();
        /* Both ends of two express streams and one for bulk. */
        assert_in_range(count_fds(), idle, idle + 6);
    }
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        rig_close(&pairs[i]->writer, false);
        rig_close(&pairs[i]->target, true);
        ops->endpoint_close(jobs[i][0]);
        ops->endpoint_close(jobs[i][1]);
    }
    near->endpoint = own[0];
    far->endpoint = own[1];
    assert_int_equal(count_fds(), idle);
}

TEST(a_wrong_proof_is_refused)
{
    struct pair *pair = warm_pair();
    for (int field = 0; field < 3; field++) {
        struct stream_address address = address_of(&pair->target);
        *(field == 0 ? &address.secret : field == 1 ? &address.link : &address.queue) ^= 1;
        int fd = say_hello(address, STREAM_HELLO_BULK);
        if (field < 2)
            assert_int_equal(get(fd).type, STREAM_WRONG_PROOF);
        assert_int_equal(get(fd).type, 0);
        close(fd);
    }
    rig_prove(pair);
}

TEST(a_proof_that_has_just_expired_fails_only_its_own_link)
{
    struct pair *pair = rig_pair(near, far), *newest = rig_pair(near, far);
    rig_close(&newest->target, true);
    rig_prove(pair);
    assert_true(newest->writer.broken);
    assert_says(newest->writer.error.text, "the peer has no such connection");
}

TEST(a_write_cannot_reach_another_jobs_memory_or_leave_its_own)
{
    struct error why;
    struct fabric_domain *domain = must(ops->domain_open(far->nic->fabric, "other", &why), &why);
    struct fabric_memory memory = {.address = far->memory, .length = MIB, .proposed_key = 7};
    struct fabric_mr *foreign = must(ops->mr_open(domain, far->queue, &memory, &why), &why);
    const uint64_t places[][2] = {
        {7, 0}, {0, 0}, {far->mr->key, MEMORY_SIZE - 8}, {far->mr->key, UINT64_MAX - 7}};
    memset(near->memory, 1, 16);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        struct pair *pair = rig_pair(near, far);
        struct fabric_write write = rig_plan(pair, 0, 16);
        write.remote_key = places[i][0];
        write.remote_address = places[i][1];
        assert_int_equal(rig_post(pair, &write), FABRIC_POSTED);
        RIG_UNTIL(pair->writer.broken && pair->target.broken);
        assert_says(pair->writer.error.text, "not registered");
    }
    assert_int_equal(far->landings + far->memory[0] + far->memory[MEMORY_SIZE - 1], 0);
    ops->mr_close(foreign);
    ops->domain_close(domain);
}

TEST(garbage_ends_only_its_own_stream)
{
    static const struct {
        enum stream_frame_type hello;
        struct stream_frame frame;
    } cases[] = {
        {STREAM_HELLO_EXPRESS, {.type = 0x20544547}},
        {STREAM_HELLO_EXPRESS, {STREAM_PACKET, .length = FABRIC_LONG_PACKET_MAX + 1}},
        {STREAM_HELLO_EXPRESS, {STREAM_PACKET, .length = 0}},
        {STREAM_HELLO_EXPRESS, {.type = STREAM_WELCOME}},
        {STREAM_HELLO_EXPRESS, {STREAM_REFUSAL, .reason = 99}},
        {STREAM_HELLO_BULK, {STREAM_PACKET, .length = 8}},
        {STREAM_HELLO_BULK, {STREAM_WRITE, .length = STREAM_WRITE_MAX + 1}},
        {STREAM_HELLO_BULK, {.type = STREAM_COMMIT}},
    };
    struct pair *pair = warm_pair();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct side *target = &rig_new_pair()->target;
        int fd = open_stream(target, cases[i].hello);
        put(fd, cases[i].frame);
        assert_int_equal(get(fd).type, 0);
        close(fd);
        RIG_UNTIL(target->broken);
        assert_says(target->error.text, "lo: the data stream from 127.0.0.1:");
        assert_says(target->error.text, "sent garbage");
        rig_prove(pair);
    }
}

TEST(a_stream_that_stops_half_way_delays_no_other)
{
    struct pair *pair = warm_pair();
    struct side *target = &rig_new_pair()->target;
    int fd = open_stream(target, STREAM_HELLO_EXPRESS);
    const struct stream_frame frames[] = {
        {STREAM_MARK + STREAM_WRITE, sizeof *frames, address_of(target).link, .key = far->mr->key,
         .offset = 64},
        {.link = 0x1122334455667788},
        {STREAM_MARK + STREAM_COMMIT, .immediate = 5},
    };
    for (size_t at = 0; at < sizeof frames; at++) {
        assert_int_equal(far->landed[5], 0);
        assert_int_equal(send(fd, (const uint8_t *)frames + at, 1, 0), 1);
        rig_prove(pair);
    }
    RIG_UNTIL(far->landed[5]);
    assert_memory_equal(far->memory + 64, &frames[1], sizeof *frames);
    close(fd);
}

/* Whichever of the two queues is the one to borrow, its packets must reach the true peer. */
TEST(a_stream_that_claims_to_be_a_peer_gets_none_of_its_traffic)
{
    struct pair *pair = warm_pair();
    for (int i = 0; i < 2; i++) {
        struct side *own = i ? &pair->target : &pair->writer;
        const struct side *peer = i ? &pair->writer : &pair->target;
        struct side *posed = &rig_new_pair()->target;
        struct error why;
        rig_open(posed, own->end, i ? FABRIC_TARGET : FABRIC_WRITER);
        int fd = say_hello(address_of(posed), STREAM_HELLO_EXPRESS);
        assert_int_equal(get(fd).type, STREAM_WELCOME);
        struct fabric_address claim = peer->address;
        claim.bytes[offsetof(struct stream_address, secret)] ^= 1;
        assert_true(ops->link_connect(posed->link, &claim, &why));
        assert_ptr_equal(posed->link->route, own->link->route);

        unsigned packets = peer->end->packets;
        assert_int_equal(rig_send(posed, 8), FABRIC_POSTED);
        RIG_UNTIL(peer->end->packets > packets);
        assert_int_equal(recv(fd, &packets, 1, MSG_DONTWAIT), -1);
        rig_close(posed, false);
        close(fd);
    }
}

TEST(streams_that_serve_no_link_cannot_pile_up)
{
    struct pair *pair = warm_pair();
    unsigned before = count_fds();
    int fds[200];
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        struct side target;
        fds[i] = open_stream(&target, STREAM_HELLO_EXPRESS);
        rig_close(&target, true);
    }
    rig_prove(pair);
    assert_int_equal(count_fds(), before + COUNT_OF(fds) + 128);
    assert_int_equal(get(fds[0]).type, 0);
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        close(fds[i]);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        rig_test(fences_neither_break_nor_restart_a_long_message),
        rig_test(a_write_that_is_given_up_half_way_lands_only_its_own_bytes_and_never_counts),
        rig_test(pages_that_are_gone_break_no_other_link_on_the_stream),
        rig_test(small_things_overtake_bulk),
        rig_test(jobs_take_turns_however_many_links_each_has),
        rig_test(descriptors_grow_with_neither_links_nor_jobs),
        rig_test(a_wrong_proof_is_refused),
        rig_test(a_proof_that_has_just_expired_fails_only_its_own_link),
        rig_test(a_write_cannot_reach_another_jobs_memory_or_leave_its_own),
        rig_test(garbage_ends_only_its_own_stream),
        rig_test(a_stream_that_stops_half_way_delays_no_other),
        rig_test(a_stream_that_claims_to_be_a_peer_gets_none_of_its_traffic),
        rig_test(streams_that_serve_no_link_cannot_pile_up),
    };
    return rig_run(argc, argv, "tcp", tests, COUNT_OF(tests));
}
