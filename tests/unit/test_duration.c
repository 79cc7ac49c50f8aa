#include "common/clock.h"
#include "common/duration.h"
#include "tests/unit/unit.h"

static void assert_reads(const char *text, uint64_t expected)
{
    uint64_t time = 0;
    if (!seconds_parse(text, &time))
        fail_msg("\"%s\" was refused", text);
    assert_int_equal(time, expected);
}

TEST(every_spelling_of_a_minute_and_a_half)
{
    static const char *const texts[] = {
        "90",   "90s",      "90.",         "90 ",     " +90",           "9e1",
        "0x5a", "1.5m",     "1.5 Minutes", "90000ms", "9e7\u00b5s",     "90000000000ns",
        "090",  "0.025\th", ".025h",       "90 SECS", "90.00000000001",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_reads(texts[i], 90 * SECOND);
}

TEST(decimal_fractions_are_exact)
{
    assert_reads("0.001", MILLISECOND);
    assert_reads("1.001", 1001 * MILLISECOND);
    assert_reads("4.35ms", 4350 * MICROSECOND);
    assert_reads("86399.999999999", 86400 * SECOND - 1);
}

TEST(what_is_too_long_is_never)
{
    assert_reads("18446744074", NEVER);
    assert_reads("1e999h", NEVER);
    assert_reads("inf", NEVER);
}

TEST(what_is_no_time_is_refused)
{
    static const char *const texts[] = {"", "s", "-1", "nan", "1,5s", "1e", "5 days", "1m30s"};
    uint64_t time;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (seconds_parse(texts[i], &time))
            fail_msg("\"%s\" was taken", texts[i]);
}

TEST(only_zero_needs_no_unit_in_a_duration)
{
    uint64_t time = 1;
    assert_false(duration_parse("50", &time));
    assert_true(duration_parse("0", &time));
    assert_int_equal(time, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_of_a_minute_and_a_half),
        cmocka_unit_test(decimal_fractions_are_exact),
        cmocka_unit_test(what_is_too_long_is_never),
        cmocka_unit_test(what_is_no_time_is_refused),
        cmocka_unit_test(only_zero_needs_no_unit_in_a_duration),
    };
    return cmocka_run_group_tests_name("duration", tests, NULL, NULL);
}
