/* Which staging piece is given out, and which bytes are demoted. */
#include <string.h>

#include "daemon/base/cache.h"
#include "daemon/engine/pieces.h"
#include "tests/unit/unit.h"

static struct tenant tenant;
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
    memset(&tenant, 0, sizeof tenant);
    tenant_stock_pieces(&tenant, (uint64_t)each * 2 * STAGING_PIECE);
}

TEST(sends_rotate_through_the_pool_past_a_piece_in_use)
{
    static const unsigned pools[] = {2, 5, PIECES_FOR_EACH_USE};
    for (size_t pool = 0; pool < COUNT_OF(pools); pool++) {
        stock(pools[pool]);
        assert_int_equal(piece_take_for_send(&tenant), 0);
        for (unsigned i = 0; i < 3 * pools[pool]; i++) {
            int piece = piece_take_for_send(&tenant);
            assert_int_equal(piece, 2 * (1 + i % (pools[pool] - 1)));
            piece_give_back(&tenant, (unsigned)piece);
        }
    }
}

TEST(receives_take_the_lowest_piece)
{
    stock(2);
    assert_int_equal(piece_take_for_receive(&tenant, 1), 1);
    piece_give_back(&tenant, 1);
    assert_int_equal(piece_take_for_receive(&tenant, 1), 1);
    assert_int_equal(piece_take_for_receive(&tenant, 1), 3);
    assert_int_equal(piece_take_for_receive(&tenant, 1), -1);
}

TEST(copies_ahead_never_take_more_than_half)
{
    for (unsigned each = 1; each <= PIECES_FOR_EACH_USE; each++) {
        stock(each);
        unsigned ahead = 0, granted = 0;
        while (piece_take_ahead(&tenant) >= 0)
            ahead++;
        while (piece_take_for_send(&tenant) >= 0)
            granted++;
        assert_int_equal(ahead, each / 2);
        assert_int_equal(ahead + granted, each);
    }
}

TEST(only_granted_bytes_are_demoted_whatever_piece_the_peer_names)
{
    static uint8_t pool[4 * STAGING_PIECE];
    static struct worker worker;
    struct lodger lodger = {0};
    struct region region = {.host = pool};
    struct view staging = {.region = &region};
    stock(2);
    tenant.lodgers = &lodger;
    assert_int_equal(piece_take_for_receive(&tenant, 1000), 1);
    piece_demote(&worker, &tenant, 1);
    assert_int_equal(demoted_size, 0);

    map_put(&lodger.views, STAGING_REGION_ID, &staging);
    for (unsigned piece = 0; piece < 10000; piece++)
        piece_demote(&worker, &tenant, piece);
    assert_ptr_equal(demoted, pool + STAGING_PIECE);
    assert_int_equal(demoted_size, 1000);
    map_remove(&lodger.views, STAGING_REGION_ID);
    tenant.lodgers = NULL;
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
