/* What a daemon can learn from a ring that the real plugin code has written. */
#include <sys/mman.h>

#include "client/lib/queue.h"
#include "daemon/engine/msg/positions.h"
#include "tests/unit/unit.h"

static struct queue queue;
static struct ring *ring;

static int set_up(void **state)
{
    *state = mmap(NULL, sizeof(struct arena), PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    queue_init(&queue, *state, 0, -1);
    ring = queue.ring;
    return *state == MAP_FAILED;
}

static int tear_down(void **state)
{
    return munmap(*state, sizeof(struct arena));
}

/* Posts a send that a daemon then takes, and sends to receive number `matched` - 1. */
static unsigned post_and_take(uint32_t size, uint64_t matched)
{
    unsigned slot = queue_next_send_slot(&queue);
    uint64_t sequence = queue_send(&queue, &(struct extent){.size = size});
    ring->sends[slot].matched = matched;
    send_cursor_save(ring, (struct send_cursor){sequence, ring->sends[slot].next_slot});
    return slot;
}

TEST(a_new_ring_stands_at_the_start)
{
    uint16_t slots[SEND_SLOTS];
    assert_int_equal(ring_unfinished_sends(ring, slots), 0);
    assert_int_equal(ring_delivered(ring), 0);
    assert_int_equal(send_cursor_load(ring).next_slot, queue_next_send_slot(&queue));
}

TEST(unfinished_sends_come_oldest_first_wherever_their_slots_are)
{
    uint16_t slots[SEND_SLOTS];
    unsigned held = post_and_take(1, 0);
    for (int i = 0; i < SEND_SLOTS - 2; i++) {
        unsigned slot = post_and_take(1, 1);
        ring->sends[slot].done = ring->sends[slot].sequence;
        queue_free_send_slot(&queue, slot);
    }
    unsigned high = post_and_take(1, 0), low = post_and_take(1, 0);
    assert_true(high > low);
    queue_send(&queue, &(struct extent){0});
    assert_int_equal(ring_unfinished_sends(ring, slots), 3);
    assert_memory_equal(slots, ((uint16_t[]){held, high, low}), 3 * sizeof *slots);
}

TEST(only_sends_to_delivered_receives_are_settled)
{
    uint64_t bytes = 0;
    unsigned waiting = post_and_take(1, 0), lost = post_and_take(10, 3);
    unsigned last = post_and_take(100, 2), first = post_and_take(1000, 1);
    assert_int_equal(ring_settle_sends(ring, 2, &bytes), 2);
    assert_int_equal(bytes, 1100);
    assert_true(queue_is_sent(&queue, last, 3) && queue_is_sent(&queue, first, 4));
    assert_false(queue_is_sent(&queue, waiting, 1) || queue_is_sent(&queue, lost, 2));
    /* In the new epoch, that receive may go to another send. */
    assert_int_equal(ring_settle_sends(ring, 3, &bytes), 0);
}

TEST(delivered_receives_are_counted_across_the_wrap)
{
    for (uint64_t number = 1; number < 3 * RECEIVE_SLOTS; number++) {
        queue_receive(&queue, &(struct extent){0}, 1);
        assert_int_equal(ring_delivered(ring), number - 1);
        queue_receive_slot(&queue, number)->done = number;
        assert_int_equal(ring_delivered(ring), number);
    }
}

TEST(a_corrupt_ring_yields_only_slots_that_exist)
{
    uint16_t slots[SEND_SLOTS];
    memset(ring, 0xff, sizeof *ring);
    for (unsigned slot = 0; slot < SEND_SLOTS; slot++)
        ring->sends[slot].sequence = 7;
    assert_in_range(send_cursor_load(ring).next_slot, 0, SEND_SLOTS - 1);
    assert_int_equal(ring_unfinished_sends(ring, slots), SEND_SLOTS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_new_ring_stands_at_the_start, set_up, tear_down),
        cmocka_unit_test_setup_teardown(unfinished_sends_come_oldest_first_wherever_their_slots_are,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(only_sends_to_delivered_receives_are_settled, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(delivered_receives_are_counted_across_the_wrap, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_corrupt_ring_yields_only_slots_that_exist, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests_name("positions", tests, NULL, NULL);
}
