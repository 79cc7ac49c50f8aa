/* One-sided traffic on GPU memory that the NIC reaches itself.
 *
 * usage: test_one_sided_direct [--kills N] [CASE...] */
#include "tests/integration/exchange.h"
#include "tests/rdma/traffic.h"
#include "tests/survival/tools.h"

static unsigned kills;

static void start(const char *machine, const char *options, const char *nics)
{
    emu_start(machine, options);
    near = with_fake_gpus(FERRYD_NEW(NEAR, nics));
    far = with_fake_gpus(FERRYD_NEW(FAR, nics));
    scene_prepare();
}

static void run_through_kills(uint64_t flags)
{
    exchange_through_kills((struct exchange){&vmm_memory, &signal_words, flags, 100 * KIB}, kills);
    CHECK(emu_count("0/*", "gpu_bytes") >= 200 * KIB && emu_count("1/*", "gpu_bytes") >= 200 * KIB);
}

/* A write to the GPU stays invisible until it is flushed. */
#define LAGGING "--cuda fake --set gpu_lag=forever --set shuffle=on"

static void a_nic_writes_the_signal_words_through_a_dmabuf(void)
{
    start("ib", LAGGING, NULL);
    run_through_kills(GIN_STRICT_ORDER | GIN_NEVER_RESET);
}

static void words_that_may_be_reset_are_read_each_time(void)
{
    start("ib", LAGGING, NULL);
    run_through_kills(GIN_STRICT_ORDER);
}

static void with_peer_memory_the_signal_words_are_moved(void)
{
    start("ib", LAGGING " --set dmabuf=off --set peermem=on", NULL);
    run_through_kills(GIN_STRICT_ORDER | GIN_NEVER_RESET);
}

static void efa_needs_no_atomics_and_no_order(void)
{
    start("p5en", LAGGING, "nics.include=efa_0");
    run_through_kills(GIN_STRICT_ORDER | GIN_NEVER_RESET);
}

static void signals_stay_exact_through_a_failover(void)
{
    start("[switch a]\nsocket = 0\n[gpu 0]\nswitch = a\n[nic mlx5_0]\nswitch = a\ncopies = 2\n",
          LAGGING, NULL);
    exchange_start((struct exchange){&vmm_memory, &signal_words, GIN_NEVER_RESET, 100 * KIB});
    exchange_await_lap();
    emu_set("1/mlx5_0", "state=down");
    AWAIT(has_event(far, "failover", ""));
    exchange_await_lap();
    emu_set("1/mlx5_0", "state=active");
    exchange_await_lap();
    exchange_finish();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_IF(a_nic_writes_the_signal_words_through_a_dmabuf, needs_own_fabric),
        CASE_IF(words_that_may_be_reset_are_read_each_time, needs_own_fabric),
        CASE_IF(with_peer_memory_the_signal_words_are_moved, needs_own_fabric),
        CASE_IF(efa_needs_no_atomics_and_no_order, needs_efa_direct),
        CASE_IF(signals_stay_exact_through_a_failover, needs_own_fabric),
    };
    (void)argc;
    kills = take_option(argv, "--kills", 8);
    return HARNESS_RUN(argv, NULL, cases);
}
