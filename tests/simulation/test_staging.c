/* Copying from the GPU ahead of the receiver's grants. */
#include "daemon/base/alloc.h"
#include "tests/simulation/directed.h"

enum {
    MESSAGE = 2 * STAGING_BUFFER_SIZE,
    MESSAGES = 40,
};

static struct pair_of_nodes nodes;

static void begin(uint64_t seed, unsigned sending_buffers, unsigned receiving_buffers)
{
    cluster_begin(seed);
    nodes = two_nodes(1);
    nodes.a->gpu_way = nodes.b->gpu_way = FERRY__GPU_WAY__GPU_WAY_STAGED;
    nodes.a->settings.gpu.staging = (uint64_t)sending_buffers * 2 * STAGING_BUFFER_SIZE;
    nodes.b->settings.gpu.staging = (uint64_t)receiving_buffers * 2 * STAGING_BUFFER_SIZE;
    world.tally.bytes_from_gpus = 0;
}

static struct stream *between_gpus(unsigned count, uint32_t size)
{
    struct stream *stream = start_stream(nodes.on_a, nodes.on_b, 1, count, size);
    stream->sender.on_gpu = stream->receiver.on_gpu = true;
    return stream;
}

/* With one piece, the receiver grants nothing more until the first write has landed. */
static uint64_t pieces_copied_before_a_write_lands(unsigned sending_buffers)
{
    begin(1, sending_buffers, 1);
    machine_cut(nodes.b, &nodes.b->cards[0], OUTAGE_LOSES_WRITES, SECOND);
    struct stream *stream = between_gpus(4, 3 * STAGING_BUFFER_SIZE);
    RUN_UNTIL(world.tally.bytes_from_gpus);
    cluster_run_for(50 * MILLISECOND);
    uint64_t copied = world.tally.bytes_from_gpus;
    finish_stream(stream);
    cluster_end();
    return copied / STAGING_BUFFER_SIZE;
}

static void copies_run_ahead_by_half_the_pool_or_eight_buffers(void **state)
{
    (void)state;
    assert_int_equal(pieces_copied_before_a_write_lands(6), 3);
    assert_int_equal(pieces_copied_before_a_write_lands(24), 8);
}

static void each_byte_is_copied_once(void **state)
{
    (void)state;
    static const uint32_t sizes[] = {8, STAGING_BUFFER_SIZE - 1, STAGING_BUFFER_SIZE, MESSAGE,
                                     3 * MESSAGE + 1};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        begin(1, 8, 8);
        finish_stream(between_gpus(10, sizes[i]));
        assert_int_equal(world.tally.bytes_from_gpus, 10 * sizes[i]);
        cluster_end();
    }
}

static void a_peer_that_cuts_otherwise_costs_only_the_first_copies(void **state)
{
    (void)state;
    for (int peer_cuts_shorter = 0; peer_cuts_shorter < 2; peer_cuts_shorter++) {
        begin(1, 8, 8);
        (peer_cuts_shorter ? nodes.b : nodes.a)->longest_grant = STAGING_BUFFER_SIZE / 2;
        finish_stream(between_gpus(MESSAGES, MESSAGE));
        assert_in_range(world.tally.bytes_from_gpus - (uint64_t)MESSAGES * MESSAGE, 1, 2 * MESSAGE);
        cluster_end();
    }
}

static void copies_that_wait_for_room_do_not_starve_the_connection_that_has_it(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < 12; seed++) {
        begin(seed, 1 + seed % 3, 1);
        for (int i = 0; i < 4; i++)
            between_gpus(6, MESSAGE);
        for (unsigned i = 0; i < stream_count; i++)
            finish_stream(streams[i]);
        cluster_end();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_run_ahead_by_half_the_pool_or_eight_buffers),
        cmocka_unit_test(each_byte_is_copied_once),
        cmocka_unit_test(a_peer_that_cuts_otherwise_costs_only_the_first_copies),
        cmocka_unit_test(copies_that_wait_for_room_do_not_starve_the_connection_that_has_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
