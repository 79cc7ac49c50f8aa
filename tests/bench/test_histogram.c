#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "client/bench/histogram.h"

static struct histogram histogram;

static void ranks_are_exact(void **state)
{
    (void)state;
    histogram = (struct histogram){0};
    assert_int_equal(histogram_percentile(&histogram, 50), 0);
    for (uint64_t value = 200; value > 0; value--)
        histogram_add(&histogram, value);
    assert_int_equal(histogram_percentile(&histogram, 50), 100);
    assert_int_equal(histogram_percentile(&histogram, 99), 198);
    assert_int_equal(histogram_percentile(&histogram, 100), 200);
}

static void values_of_every_magnitude_are_close(void **state)
{
    (void)state;
    for (uint64_t value = UINT64_MAX; value; value = value / 3 * 2) {
        histogram = (struct histogram){0};
        histogram_add(&histogram, value);
        uint64_t median = histogram_percentile(&histogram, 50);
        assert_true((median > value ? median - value : value - median) <= value / 500);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_are_exact),
        cmocka_unit_test(values_of_every_magnitude_are_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
