/* Links that fail under checked traffic. On TCP the daemons' own channel shares the link. */
#include <stdio.h>
#include <unistd.h>

#include "tests/survival/cable.h"
#include "tests/survival/load.h"
#include "tests/survival/tools.h"

enum {
    OUTAGE_SECONDS = 5
};

static const struct load_plan steady = {.kinds = STRAND_STRIPED | STRAND_LL | STRAND_IDLE,
                                        .rest_us = 20000};
static struct ferryd *daemons[2];

static struct load *start(const char *near_setting, const char *far_setting, struct load_plan plan)
{
    /* By default verbs waits out silence as congestion, which tests/rdma shows. */
    const char *stall = "engine.stall=750ms";
    daemons[NEAR] = FERRYD_NEW(NEAR, "engine.spin=50us", "engine.chunk=8K", stall, near_setting);
    daemons[FAR] = FERRYD_NEW(FAR, "engine.spin=50us", "engine.chunk=8K", stall, far_setting);
    cable_lay(daemons[NEAR], daemons[FAR]);
    return load_start(daemons[NEAR], daemons[FAR], plan);
}

static const char *name_of(enum cut cut)
{
    return cut == CUT_UNPLUG ? "unplugged" : "losing packets";
}

static void an_outage_only_pauses_a_job(void)
{
    struct load *load = start(NULL, NULL, steady);
    for (enum cut cut = CUT_UNPLUG; cut <= CUT_LOSE_PACKETS; cut++) {
        cable_cut(cut);
        sleep(1);
        load_mark(load);
        sleep(OUTAGE_SECONDS - 1);
        CHECK(load_is_stalled(load));
        cable_mend(cut);
        load_await(load);
        printf("# the only link %s: traffic paused for %.0f ms\n", name_of(cut),
               to_ms(load_take_longest_pause(load)));
    }
    load_finish(load);
}

static uint64_t bytes_on_first_rail(void)
{
    const Ferry__Report *report = ferryd_report(daemons[NEAR]);
    for (size_t i = 0; i < report->n_nics; i++)
        if (strcmp(report->nics[i]->name, cable_nic(NEAR)) == 0)
            return report->nics[i]->bytes_sent;
    FAIL("the first rail is not listed");
}

static void lose_one_of_two_rails(bool joined)
{
    struct load_plan plan = steady;
    plan.joined = joined;
    struct load *load = start(cable_both_rails(NEAR), cable_both_rails(FAR), plan);
    for (enum cut cut = CUT_UNPLUG; cut <= CUT_LOSE_PACKETS; cut++) {
        uint64_t failovers = ferryd_stats(daemons[NEAR])->failovers;
        load_take_longest_pause(load);
        cable_cut(cut);
        load_check(load);
        printf("# one rail %s: traffic paused for %.0f ms\n", name_of(cut),
               to_ms(load_take_longest_pause(load)));
        AWAIT(ferryd_stats(daemons[NEAR])->failovers > failovers);

        uint64_t before = bytes_on_first_rail();
        cable_mend(cut);
        /* Asking a daemon is dear in the guest, so traffic sets the pace. */
        AWAIT((load_check(load), bytes_on_first_rail() > before + 32 * KIB));
        AWAIT(has_event(daemons[NEAR], "failback", ""));
        load_check(load);
    }
    load_finish(load);
}

static void joined_rails_lose_one_and_get_it_back(void)
{
    lose_one_of_two_rails(true);
}

static void a_spare_rail_stands_in_until_the_repair(void)
{
    lose_one_of_two_rails(false);
}

static void check_error(enum side side, const char *error)
{
    CHECK_SAYS(error, peer_address(daemons[!side]));
    CHECK_SAYS(error, cable_nic(side));
    CHECK_SAYS(error, "no recovery within 3.0 s; the first cause");
    if (!strstr(error, "port") && !strstr(error, "answer") && !strstr(error, "silent"))
        FAIL("\"%s\" does not give the first cause", error);
}

static void past_the_deadline_both_ends_learn_why(void)
{
    struct load *load = start("peers.deadline=3s", "peers.deadline=3s",
                              (struct load_plan){.kinds = STRAND_LL, .rest_us = 20000});
    cable_cut(CUT_UNPLUG);
    load_expect_errors(load, check_error);
    cable_mend(CUT_UNPLUG);
    ferryd_await_idle(daemons[NEAR]);
    ferryd_await_idle(daemons[FAR]);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_IF(an_outage_only_pauses_a_job, needs_cable),
        CASE_IF(joined_rails_lose_one_and_get_it_back, needs_two_rails),
        CASE_IF(a_spare_rail_stands_in_until_the_repair, needs_two_rails),
        CASE_IF(past_the_deadline_both_ends_learn_why, needs_cable),
    };
    (void)argc;
    return HARNESS_RUN(argv, NULL, cases);
}
