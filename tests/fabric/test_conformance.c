/* What fabric.h promises, on any back end. See rig_run for the arguments. */
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "common/topology/sysfs.h"
#include "tests/fabric/rig.h"

enum {
    MIB = 1 << 20
};

static void fill(uint8_t *memory, size_t length)
{
    for (size_t i = 0; i < length; i++)
        memory[i] = (uint8_t)(i % 251 + 1);
}

static uint32_t longest_write(void)
{
    size_t most = near->queue->fabric->traits.max_write;
    return most < (size_t)4 * MIB ? (uint32_t)most : 4 * MIB;
}

TEST(packets_of_every_size_pass_both_ways)
{
    static const uint32_t lengths[] = {1, 8, 64, 127, 128, 129, 200, 300, 4096, FABRIC_PACKET_MAX};
    struct pair *pair = rig_pair(near, far);
    uint64_t total = 0;
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        assert_int_equal(rig_send(&pair->writer, lengths[i]), FABRIC_POSTED);
        assert_int_equal(rig_send(&pair->target, lengths[i]), FABRIC_POSTED);
        total += lengths[i];
    }
    RIG_UNTIL(near->packets == COUNT_OF(lengths) && far->packets == COUNT_OF(lengths));
    assert_int_equal(near->packet_bytes, total);
    assert_int_equal(far->packet_bytes, total);
}

TEST(a_receiver_short_of_buffers_loses_nothing)
{
    struct pair *first = rig_pair(near, far), *second = rig_pair(near, far);
    struct fabric_endpoint *shared = far->endpoint;
    struct error why;
    far->endpoint = ops->endpoint_open(far->queue, far->domain, &why);
    struct pair *third = rig_pair(near, far);
    struct side *senders[] = {&first->writer, &second->writer, &third->writer};
    for (unsigned i = 0; i < 1500; i++)
        assert_int_equal(rig_send(senders[i % 3], i % 7 ? 40 : 3000), FABRIC_POSTED);
    RIG_UNTIL(far->packets == 1500);
    rig_close(&third->target, false);
    ops->endpoint_close(far->endpoint);
    far->endpoint = shared;
}

TEST(writes_land_in_place_with_their_immediates)
{
    static const uint32_t lengths[] = {1, 8, 127, 4096, 65537, 65537, MIB};
    struct pair *pair = rig_pair(near, far);
    fill(near->memory, 2 * MIB);
    uint64_t offset = 3;
    for (unsigned i = 0; i < COUNT_OF(lengths) && lengths[i] <= longest_write();
         offset += lengths[i++] + 1) {
        assert_int_equal(rig_write(pair, offset, lengths[i], 0xfedc0000 + i), FABRIC_POSTED);
        RIG_UNTIL(far->landings == i + 1 && near->done == i + 1);
        assert_int_equal(far->last_immediate, 0xfedc0000 + i);
        if (rig_traits().tells_lengths)
            assert_int_equal(far->last_length, lengths[i]);
        assert_int_equal(memcmp(far->memory + offset, near->memory + offset, lengths[i]), 0);
        assert_int_equal(far->memory[offset - 1] | far->memory[offset + lengths[i]], 0);
    }
    assert_int_equal(near->failed, 0);
}

TEST(a_board_is_written_in_order_and_with_no_event)
{
    if (rig_skips(!rig_traits().has_boards, __func__, "needs verbs"))
        return;
    with_boards = true;
    struct pair *pair = rig_pair(near, far);
    with_boards = false;
    const volatile uint64_t *board = pair->writer.link->board;
    enum {
        LAST = FABRIC_BOARD_SIZE / 8 - 1,
        COPIES = 1000
    };
    for (uint64_t number = 1; number <= COPIES; number++)
        RIG_UNTIL(ops->write_board(pair->target.link, LAST * 8, &number, 8) == FABRIC_POSTED);
    RIG_UNTIL(board[LAST] == COPIES);
    assert_int_equal(board[LAST - 1] | near->packets | near->landings | far->done, 0);
    rig_prove(pair);
}

TEST(a_burst_of_writes_lands_once_each)
{
    struct pair *pairs[] = {rig_pair(near, far), rig_pair(near, far)};
    fill(near->memory, IMMEDIATES * 512);
    for (unsigned i = 0; i < IMMEDIATES; i++)
        assert_int_equal(rig_write(pairs[i % 2], i * 512, 512, i), FABRIC_POSTED);
    RIG_UNTIL(far->landings == IMMEDIATES && near->done == IMMEDIATES);
    for (unsigned i = 0; i < IMMEDIATES; i++)
        assert_int_equal(far->landed[i], 1);
    assert_int_equal(memcmp(far->memory, near->memory, IMMEDIATES * 512), 0);
}

TEST(both_ends_can_share_an_endpoint)
{
    rig_prove(rig_pair(near, near));
}

TEST(a_flush_completes)
{
    struct pair *pair = rig_pair(near, far);
    rig_prove(pair);
    for (int i = 0; i < 3; i++) {
        enum fabric_post result;
        RIG_UNTIL((result = ops->flush(pair->target.link, far->mr, 4096, far)) != FABRIC_AGAIN);
        assert_int_equal(result, FABRIC_POSTED);
        far->posted++;
    }
    RIG_UNTIL(far->done == 3);
    assert_int_equal(far->failed, 0);
}

TEST(a_route_outlives_one_of_its_links)
{
    struct pair *first = rig_pair(near, far), *second = rig_pair(near, far);
    assert_null(first->writer.link->route->coalescer);
    if (rig_is_verbs()) {
        assert_ptr_not_equal(first->writer.link->route, second->writer.link->route);
        return;
    }
    assert_ptr_equal(first->writer.link->route, second->writer.link->route);
    assert_ptr_equal(first->writer.link->route, rig_pair(far, near)->target.link->route);
    assert_int_equal(rig_send(&first->writer, 5000), FABRIC_POSTED);
    rig_close(&first->writer, false);
    RIG_UNTIL(far->packets == 1);
}

static bool is_readable(const struct end *end, int milliseconds)
{
    return poll(&(struct pollfd){end->queue->wait_fd, POLLIN, 0}, 1, milliseconds) == 1;
}

static void fall_asleep(struct end *end)
{
    for (int wakings = 0; wakings < 20; wakings++) {
        RIG_UNTIL(ops->arm(end->queue));
        if (!is_readable(end, 20))
            return;
        rig_turn();
    }
    fail_msg("the wait descriptor never goes quiet");
}

TEST(a_sleeper_is_left_alone_until_there_is_news)
{
    struct pair *pair = rig_pair(near, far);
    rig_prove(pair);
    struct fabric_traits traits = rig_traits();
    if (strstr(traits.backend, "ofi_rxm") || strcmp(traits.backend, "libfabric efa") == 0) {
        assert_int_equal(near->queue->wait_fd, -1);
        return;
    }
    for (unsigned round = 0; round < 4; round++) {
        unsigned news = far->packets + far->landings;
        fall_asleep(near);
        fall_asleep(far);
        assert_int_equal(round % 2 ? rig_send(&pair->writer, 8) : rig_write(pair, 0, 8, 0),
                         FABRIC_POSTED);
        for (int waits = 0; !is_readable(far, 10); waits++) {
            assert_true(waits < 6000);
            rig_poll(near, 16);
        }
        RIG_UNTIL(far->packets + far->landings > news);
    }
}

/* Returns once the first bytes are at the target, with most still to come. */
static void start_long_writes(struct pair *pair)
{
    rig_prove(pair);
    memset(near->memory, 0xab, MEMORY_SIZE);
    uint32_t length = longest_write(), end = length < MIB ? 48 * length : MEMORY_SIZE;
    for (uint32_t offset = 0; offset < end; offset += length)
        assert_int_equal(rig_write(pair, offset, length, 1), FABRIC_POSTED);
    RIG_UNTIL(*(volatile uint8_t *)&far->memory[100]);
}

TEST(nothing_lands_after_a_fence)
{
    struct pair *pair = rig_pair(near, far), *reverse = rig_pair(far, near);
    rig_prove(reverse);
    start_long_writes(pair);
    rig_close(&pair->target, true);
    memset(far->memory, 0, MEMORY_SIZE);
    while (rig_poll(far, 2) == 2)
        continue;
    unsigned landings = far->landings;

    rig_turn_for(300);
    assert_int_equal(far->landings, landings);
    assert_int_equal(far->memory[0], 0);
    assert_int_equal(memcmp(far->memory, far->memory + 1, MEMORY_SIZE - 1), 0);
    /* Neither end of a link in the other direction suffers, or fences would chase each other. */
    rig_prove(reverse);
    rig_prove(rig_pair(near, far));
}

TEST(a_late_fence_spares_newer_targets)
{
    struct pair *first = rig_pair(near, far), *second = rig_pair(near, far);
    rig_close(&first->target, true);
    struct pair *newer = rig_pair(near, far);
    rig_turn();
    assert_int_equal(second->target.broken, !rig_is_verbs() && !rig_is_own_tcp());
    rig_close(&second->target, true);
    rig_prove(newer);
}

TEST(many_fences_leave_room_for_another_target)
{
    struct side target = {0};
    for (int i = 0; i < (rig_is_tcp() ? 200 : 3); i++) {
        rig_open(&target, far, FABRIC_TARGET);
        rig_close(&target, true);
    }
    rig_prove(rig_pair(near, far));
}

TEST(a_closed_link_is_never_reported)
{
    struct pair *first = rig_pair(near, far), *second = rig_pair(near, far);
    rig_close(&first->target, true);
    rig_close(&second->target, false);
    assert_int_equal(rig_poll(far, 16), 0);
}

TEST(closing_without_a_fence_disturbs_nobody)
{
    struct pair *pair = rig_pair(near, far), *other = rig_pair(near, far);
    start_long_writes(pair);
    rig_close(&pair->writer, false);
    RIG_UNTIL(near->done == near->posted);
    rig_close(&pair->target, false);
    rig_prove(other);
}

TEST(cancelling_ends_the_writes_of_closed_links)
{
    struct pair *pair = rig_pair(near, far);
    start_long_writes(pair);
    rig_close(&pair->writer, false);
    ops->endpoint_cancel(near->endpoint);
    while (rig_poll(near, 1))
        continue;
    assert_int_equal(near->done, near->posted);
    rig_close(&pair->target, true);
    rig_prove(rig_pair(near, far));
}

static void replace_endpoint(struct end *end)
{
    struct error why;
    ops->endpoint_close(end->endpoint);
    end->endpoint = ops->endpoint_open(end->queue, end->domain, &why);
    assert_non_null(end->endpoint);
}

TEST(a_writer_learns_that_its_target_has_gone)
{
    struct pair *pair = rig_pair(near, far);
    start_long_writes(pair);
    rig_close(&pair->target, false);
    replace_endpoint(far);
    while (!pair->writer.broken) {
        struct fabric_write write = rig_plan(pair, 0, 8);
        near->posted += ops->write(pair->writer.link, &write) == FABRIC_POSTED;
        rig_turn_for(2);
    }
    assert_says(pair->writer.error.text, near->nic->info.name);
    assert_int_equal(rig_write(pair, 0, 8, 0), FABRIC_FAILED);
    rig_prove(rig_pair(near, far));
}

TEST(a_wrong_key_writes_nothing)
{
    /* The engine fences before it gives a key up, so this never comes about. */
    if (rig_skips(rig_traits().emulates_writes, __func__,
                  "libfabric's emulated writes crash on it"))
        return;
    struct pair *pair = rig_pair(near, far);
    rig_prove(pair);
    memset(near->memory, 1, 4096);
    struct fabric_write write = rig_plan(pair, 0, 4096);
    write.remote_key ^= 0x5500;
    while (!pair->writer.broken) {
        near->posted += ops->write(pair->writer.link, &write) == FABRIC_POSTED;
        rig_turn_for(2);
    }
    assert_int_equal(far->landings, 1);
    assert_int_equal(far->memory[100], 0);
}

TEST(closing_while_a_peer_connects_is_safe)
{
    for (int turns = 0; turns < 8; turns++) {
        struct pair *pair = rig_pair(near, far);
        struct fabric_write write = rig_plan(pair, 0, 8);
        near->posted += ops->write(pair->writer.link, &write) == FABRIC_POSTED;
        for (int i = 0; i < turns; i++)
            rig_poll(i % 2 ? near : far, 16);
        rig_close(&pair->target, true);
        rig_turn_for(5);
        rig_close(&pair->writer, false);
    }
    rig_prove(rig_pair(near, far));
}

/* Only TCP reads and writes a client's pages after registering them. */
TEST(faulting_source_pages_only_break_links)
{
    if (rig_skips(!rig_is_tcp(), __func__, "a NIC pins its pages"))
        return;
    struct pair *pair = rig_pair(near, far);
    rig_prove(pair);
    assert_int_equal(ftruncate(near->memory_fd, MIB), 0);
    rig_write(pair, 0, MIB + 8192, 1);
    rig_write(pair, 0, MIB, 2);
    RIG_UNTIL(pair->writer.broken && near->done == near->posted);
    rig_turn_for(20);
    assert_says(pair->writer.error.text, "Bad address");
    assert_int_equal(far->landed[1], 0);
    rig_prove(rig_pair(near, far));
}

TEST(faulting_target_pages_break_only_their_endpoint)
{
    if (rig_skips(!rig_is_tcp(), __func__, "a NIC pins its pages"))
        return;
    struct error why;
    struct fabric_endpoint *first = far->endpoint;
    struct pair *pair = rig_pair(near, far);
    far->endpoint = ops->endpoint_open(far->queue, far->domain, &why);
    struct pair *other = rig_pair(near, far);
    assert_int_equal(ftruncate(far->memory_fd, MIB), 0);
    rig_write(pair, 0, 2 * MIB, 1);
    RIG_UNTIL(pair->target.broken);
    assert_says(pair->target.error.text, "Bad address");
    rig_prove(other);
    rig_close(&pair->target, true);
    ops->endpoint_close(first);
}

static void assert_refused(struct side *side, const struct fabric_address *address)
{
    struct error why = {0};
    assert_false(ops->link_connect(side->link, address, &why));
    assert_says(why.text, "address");
}

TEST(bad_addresses_are_refused)
{
    struct pair *pair = rig_new_pair();
    rig_open(&pair->writer, near, FABRIC_WRITER);
    rig_open(&pair->target, far, FABRIC_TARGET);
    struct fabric_address good = pair->target.address;
    const uint32_t lengths[] = {0, good.length - 1, good.length + 1, UINT32_MAX};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        struct fabric_address bad = good;
        bad.length = lengths[i];
        assert_refused(&pair->writer, &bad);
    }
    for (size_t kept = 0; kept <= 4; kept += 2) {
        struct fabric_address bad = good;
        memset(bad.bytes + kept, 0, sizeof bad.bytes - kept);
        assert_refused(&pair->writer, &bad);
    }
    assert_refused(&pair->writer, &pair->writer.address);
    rig_join(pair);
    rig_prove(pair);
}

static unsigned count_fds(void)
{
    struct sysfs_listing fds = sysfs_list("/proc/self", "fd");
    unsigned count = fds.count;
    sysfs_listing_free(&fds);
    return count;
}

TEST(many_links_share_an_endpoint_cheaply)
{
    unsigned count = rig_is_tcp() ? 10000 : 50;
    rig_prove(rig_pair(near, far));
    unsigned fds = count_fds();
    for (unsigned i = 1; i < count; i++) {
        struct pair *pair = rig_pair(near, far);
        assert_int_equal(rig_write(pair, 0, 8, 0), FABRIC_POSTED);
        assert_int_equal(rig_send(&pair->target, 8), FABRIC_POSTED);
    }
    RIG_UNTIL(far->landings == count && near->packets == count);
    assert_int_equal(count_fds(), fds);
}

TEST(clients_come_and_go_without_a_trace)
{
    /* A queue may get its own descriptors only with its first link. */
    struct pair *first = rig_pair(near, far);
    rig_close(&first->writer, false);
    rig_close(&first->target, false);
    replace_endpoint(near);
    replace_endpoint(far);
    unsigned fds = count_fds();
    for (int i = 0; i < (rig_is_tcp() ? 100 : 3); i++) {
        struct pair *pair = rig_pair(near, far);
        rig_prove(pair);
        rig_close(&pair->writer, false);
        rig_close(&pair->target, i % 2);
        replace_endpoint(near);
        replace_endpoint(far);
        RIG_UNTIL(ops->arm(near->queue) && ops->arm(far->queue));
    }
    assert_int_equal(count_fds(), fds);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        rig_test(packets_of_every_size_pass_both_ways),
        rig_test(a_receiver_short_of_buffers_loses_nothing),
        rig_test(writes_land_in_place_with_their_immediates),
        rig_test(a_board_is_written_in_order_and_with_no_event),
        rig_test(a_burst_of_writes_lands_once_each),
        rig_test(both_ends_can_share_an_endpoint),
        rig_test(a_flush_completes),
        rig_test(a_route_outlives_one_of_its_links),
        rig_test(a_sleeper_is_left_alone_until_there_is_news),
        rig_test(nothing_lands_after_a_fence),
        rig_test(a_late_fence_spares_newer_targets),
        rig_test(many_fences_leave_room_for_another_target),
        rig_test(a_closed_link_is_never_reported),
        rig_test(closing_without_a_fence_disturbs_nobody),
        rig_test(cancelling_ends_the_writes_of_closed_links),
        rig_test(a_writer_learns_that_its_target_has_gone),
        rig_test(a_wrong_key_writes_nothing),
        rig_test(closing_while_a_peer_connects_is_safe),
        rig_test(faulting_source_pages_only_break_links),
        rig_test(faulting_target_pages_break_only_their_endpoint),
        rig_test(bad_addresses_are_refused),
        rig_test(many_links_share_an_endpoint_cheaply),
        rig_test(clients_come_and_go_without_a_trace),
    };
    return rig_run(argc, argv, "conformance", tests, COUNT_OF(tests));
}
