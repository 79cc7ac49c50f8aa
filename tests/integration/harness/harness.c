#include "tests/integration/harness/harness.h"

#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void (*prepare_shared)(void);
static bool passed, fabric_is_shared;

const char *needs_root(void)
{
    return geteuid() == 0 ? NULL : "needs root";
}

const char *needs_tcp(void)
{
    return ferryd_on_tcp() ? NULL : "needs the TCP fabric";
}

const char *needs_guest(void)
{
    return getenv("FERRY_IN_GUEST") && !ferryd_on_tcp() ? NULL : "needs the guest's NICs";
}

const char *needs_two_rails(void)
{
    if (!emu_running())
        return needs_guest() ? "needs the guest's NICs or emulated ones" : NULL;
    char second[256];
    snprintf(second, sizeof second, "%s/class/infiniband/mlx5_1", emu_sysfs(FAR));
    return access(second, F_OK) == 0 ? NULL : "needs two rails";
}

const char *needs_own_fabric(void)
{
    return ferryd_on_tcp() ? emu_cannot_enter() : "brings NICs of its own";
}

const char *needs_no_sanitizer(void)
{
    return SANITIZED ? "needs a build without sanitizers" : NULL;
}

static int begin_group(void **state)
{
    (void)state;
    if (prepare_shared)
        prepare_shared();
    ferryd_share_all();
    fabric_is_shared = emu_running();
    return 0;
}

static void run_case(void **state)
{
    passed = false;
    ((const struct test_case *)*state)->run();
    ferryd_stop_all(false);
    if (emu_running())
        assert_string_equal(emu_take_violations(), "");
    passed = true;
}

static int end_case(void **state)
{
    (void)state;
    rank_kill_all();
    if (!passed)
        ferryd_print_logs();
    ferryd_remove_all(false);
    if (emu_running() && !fabric_is_shared)
        emu_stop();
    return 0;
}

/* A case of its own, since cmocka does not count a group's failed teardown. */
static void shared_daemons_stop_cleanly(void)
{
    ferryd_stop_all(true);
}

static bool is_chosen(const struct test_case *test, char **patterns)
{
    bool matches = !*patterns;
    for (; *patterns; patterns++)
        matches |= fnmatch(*patterns, test->name, FNM_EXTMATCH) == 0;
    const char *unmet = matches && test->unmet_need ? test->unmet_need() : NULL;
    if (unmet)
        printf("# SKIP %s: %s\n", test->name, unmet);
    return matches && !unmet;
}

static struct CMUnitTest for_cmocka(const struct test_case *test)
{
    return (struct CMUnitTest){test->name, run_case, NULL, end_case, (void *)test};
}

int harness_run(char **argv, void (*prepare)(void), const struct test_case *cases, size_t count)
{
    static const struct test_case last = CASE(shared_daemons_stop_cleanly);
    static struct CMUnitTest chosen[256];
    size_t total = 0;
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < count; i++)
        if (is_chosen(&cases[i], argv + 1))
            chosen[total++] = for_cmocka(&cases[i]);
    if (!total) {
        puts("1..0 # SKIP no case can run here");
        return EXIT_SUCCESS;
    }
    if (prepare)
        chosen[total++] = for_cmocka(&last);
    prepare_shared = prepare;
    int failures = _cmocka_run_group_tests(basename(argv[0]), chosen, total, begin_group, NULL);
    ferryd_remove_all(true);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
