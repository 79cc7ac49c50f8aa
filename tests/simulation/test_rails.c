/* Which NIC is paired with which. */
#include <stdio.h>

#include "daemon/node/rails.h"
#include "tests/simulation/directed.h"

static struct rail_set senders, receivers;
static uint64_t avoid[NICS_MAX];

/* Each digit is a NIC on that subnet. Those after a '+' are spares. */
static void describe(struct rail_set *set, const char *subnets, int host)
{
    *set = (struct rail_set){.device_count = (unsigned)strcspn(subnets, "+")};
    for (; *subnets; subnets++) {
        if (*subnets == '+')
            continue;
        struct rail *rail = &set->rails[set->count];
        char subnet[32];
        *rail = (struct rail){.order = ORDER_LL128, .up = true};
        snprintf(rail->name, sizeof rail->name, "nic%u", set->count++);
        snprintf(subnet, sizeof subnet, "10.0.%c.%d/24", *subnets, host);
        assert_true(subnet_parse(subnet, &rail->subnet));
    }
}

static void given(const char *sending, const char *receiving)
{
    describe(&senders, sending, 1);
    describe(&receivers, receiving, 2);
    memset(avoid, 0, sizeof avoid);
}

/* As "0>0 1>1 (2>2)", with missing pairs in brackets; or the reason why there are none. */
static const char *paired(void)
{
    static struct error said;
    struct pairing pairing;
    said.text[0] = '\0';
    if (!rails_pair(&senders, &receivers, avoid, ORDER_LL128, &pairing, &said))
        return said.text;
    for (const struct pair *pair = pairing.pairs; pairing.count--; pair++)
        error_reword(&said, "%s %u>%u", said.text, pair->sender, pair->receiver);
    for (const struct pair *pair = pairing.missing; pairing.missing_count--; pair++)
        error_reword(&said, "%s (%u>%u)", said.text, pair->sender, pair->receiver);
    return said.text + 1;
}

static void nics_pair_by_subnet_and_else_in_order(void **state)
{
    (void)state;
    given("01", "10");
    assert_string_equal(paired(), "0>1 1>0");
    given("00", "00");
    assert_string_equal(paired(), "0>0 1>1");
    given("01", "23");
    assert_string_equal(paired(), "0>0 1>1");
}

static void the_larger_device_sets_the_number_of_pairs(void **state)
{
    (void)state;
    given("0", "00");
    assert_string_equal(paired(), "0>0 0>1");
    given("000", "0");
    assert_string_equal(paired(), "0>0 1>0 2>0");
}

static void no_pair_comes_twice(void **state)
{
    (void)state;
    given("0", "01");
    assert_string_equal(paired(), "0>0");
    given("1", "012");
    assert_string_equal(paired(), "0>1");
}

static void a_nic_that_shares_no_subnet_is_left_out_if_others_do(void **state)
{
    (void)state;
    given("01", "0");
    assert_string_equal(paired(), "0>0");
}

static void a_pair_that_is_down_or_avoided_is_missing(void **state)
{
    (void)state;
    given("01+2", "01+2");
    assert_string_equal(paired(), "0>0 1>1");
    receivers.rails[0].up = false;
    assert_string_equal(paired(), "1>1 (0>0)");
    given("01+2", "01+2");
    avoid[1] = 1 << 1;
    assert_string_equal(paired(), "0>0 (1>1)");
}

static void a_spare_is_on_one_subnet_and_clear_of_both_suspects(void **state)
{
    (void)state;
    given("0+12", "0+21");
    avoid[0] = 1 << 0;
    assert_string_equal(paired(), "1>2 (0>0)");
    given("0+0", "0+0");
    avoid[0] = 1 << 0;
    assert_string_equal(paired(), "1>1 (0>0)");
}

static void a_spare_is_never_weaker_than_the_job_needs(void **state)
{
    (void)state;
    given("0+1", "0+1");
    senders.rails[0].up = false;
    senders.rails[1].order = ORDER_LL;
    assert_string_equal(paired(), "the sender's port nic0 is down");
}

static void with_nothing_better_an_avoided_pair_is_tried_again(void **state)
{
    (void)state;
    given("0", "0");
    avoid[0] = 1 << 0;
    assert_string_equal(paired(), "0>0");
    receivers.rails[0].up = false;
    assert_string_equal(paired(), "the receiver's port nic0 is down");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nics_pair_by_subnet_and_else_in_order),
        cmocka_unit_test(the_larger_device_sets_the_number_of_pairs),
        cmocka_unit_test(no_pair_comes_twice),
        cmocka_unit_test(a_nic_that_shares_no_subnet_is_left_out_if_others_do),
        cmocka_unit_test(a_pair_that_is_down_or_avoided_is_missing),
        cmocka_unit_test(a_spare_is_on_one_subnet_and_clear_of_both_suspects),
        cmocka_unit_test(a_spare_is_never_weaker_than_the_job_needs),
        cmocka_unit_test(with_nothing_better_an_avoided_pair_is_tried_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
