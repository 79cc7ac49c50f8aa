/* Which staging piece is given out, and which bytes are demoted. */
#include <string.h>

#include "daemon/base/cache.h"
#include "daemon/engine/core/staging.h"
#include "tests/unit/unit.h"

static struct job_ctx job_ctx;
static const void *demoted;
static size_t demoted_size;

/* The linker takes this one, and leaves the library's out. */
void cache_demote(const void *start, size_t size)
{
    demoted = start;
    demoted_size += size;
}

static void stock(unsigned each)
{
    memset(&job_ctx, 0, sizeof job_ctx);
    staging_stock(&job_ctx, (uint64_t)each * 2 * STAGING_BUFFER_SIZE);
}

TEST(sends_rotate_through_the_pool_past_a_piece_in_use)
{
    static const unsigned pools[] = {2, 5, STAGING_BUFFERS_PER_USE};
    for (size_t pool = 0; pool < COUNT_OF(pools); pool++) {
        stock(pools[pool]);
        assert_int_equal(staging_take_for_send(&job_ctx), 0);
        for (unsigned i = 0; i < 3 * pools[pool]; i++) {
            int staging_buffer = staging_take_for_send(&job_ctx);
            assert_int_equal(staging_buffer, 2 * (1 + i % (pools[pool] - 1)));
            staging_give_back(&job_ctx, (unsigned)staging_buffer);
        }
    }
}

TEST(receives_take_the_lowest_piece)
{
    stock(2);
    assert_int_equal(staging_take_for_receive(&job_ctx, 1), 1);
    staging_give_back(&job_ctx, 1);
    assert_int_equal(staging_take_for_receive(&job_ctx, 1), 1);
    assert_int_equal(staging_take_for_receive(&job_ctx, 1), 3);
    assert_int_equal(staging_take_for_receive(&job_ctx, 1), -1);
}

TEST(copies_ahead_never_take_more_than_half)
{
    for (unsigned each = 1; each <= STAGING_BUFFERS_PER_USE; each++) {
        stock(each);
        unsigned ahead = 0, granted = 0;
        while (staging_take_ahead(&job_ctx) >= 0)
            ahead++;
        while (staging_take_for_send(&job_ctx) >= 0)
            granted++;
        assert_int_equal(ahead, each / 2);
        assert_int_equal(ahead + granted, each);
    }
}

TEST(only_granted_bytes_are_demoted_whatever_piece_the_peer_names)
{
    static uint8_t pool[4 * STAGING_BUFFER_SIZE];
    static struct worker worker;
    struct job_worker_ctx worker_ctx = {0};
    struct region region = {.host = pool};
    struct mr_ref staging = {.region = &region};
    stock(2);
    job_ctx.worker_ctxs = &worker_ctx;
    assert_int_equal(staging_take_for_receive(&job_ctx, 1000), 1);
    staging_demote(&worker, &job_ctx, 1);
    assert_int_equal(demoted_size, 0);

    map_put(&worker_ctx.mr_refs, STAGING_REGION_ID, &staging);
    for (unsigned staging_buffer = 0; staging_buffer < 10000; staging_buffer++)
        staging_demote(&worker, &job_ctx, staging_buffer);
    assert_ptr_equal(demoted, pool + STAGING_BUFFER_SIZE);
    assert_int_equal(demoted_size, 1000);
    map_remove(&worker_ctx.mr_refs, STAGING_REGION_ID);
    job_ctx.worker_ctxs = NULL;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sends_rotate_through_the_pool_past_a_piece_in_use),
        cmocka_unit_test(receives_take_the_lowest_piece),
        cmocka_unit_test(copies_ahead_never_take_more_than_half),
        cmocka_unit_test(only_granted_bytes_are_demoted_whatever_piece_the_peer_names),
    };
    return cmocka_run_group_tests_name("pieces", tests, NULL, NULL);
}
