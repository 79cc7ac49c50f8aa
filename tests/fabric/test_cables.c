/* Faults on a cable between two RoCE NICs: under scripts/guest, as `test_cables verbs rxe0 rxe1`,
 * or on node 0 of the emulator, as `test_cables verbs mlx5_0 mlx5_1`. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/topology/sysfs.h"
#include "tests/fabric/rig.h"
#include "tests/nic/control.h"

/* The same fault, as a command in the guest and as settings of emulated NICs. */
static void run(const char *command, const char *target, const char *settings)
{
    if (emu_running())
        emu_set(target, "%s", settings);
    else
        assert_int_equal(system(command), 0);
}

/* True if links have gone stale. */
static bool refresh(struct end *end)
{
    return ops->refresh(end->nic->fabric, &end->nic->info);
}

static long bytes_received(void)
{
    return emu_running() ? (long)emu_count("0/mlx5_0", "write*_bytes")
                         : sysfs_number("/sys/class/net/v1/statistics", "rx_bytes", 0);
}

TEST(the_bytes_cross_the_cable)
{
    long before = bytes_received();
    rig_write(rig_pair(near, far), 0, 1 << 20, 0);
    RIG_UNTIL(far->landings);
    assert_true(bytes_received() - before >= 1 << 20);
}

TEST(a_silent_peer_is_called_unreachable)
{
    struct pair *pair = rig_pair(near, far);
    rig_prove(pair);
    run("guest-link drop v0", "0/mlx5_0", "lose=forever");
    rig_write(pair, 0, 4096, 0);
    RIG_UNTIL(pair->writer.broken && near->done == near->posted);
    run("guest-link pass v0", "0/mlx5_0", "lose=0");
    assert_true(pair->writer.unreachable);
    assert_says(pair->writer.error.text, "a write to 10.77.0.2 failed with status 12");
    rig_prove(rig_pair(near, far));
}

TEST(a_flap_is_seen_and_survived)
{
    struct pair *pair = rig_pair(near, far);
    rig_prove(pair);
    refresh(near);
    run("guest-link down v1", "0/*", "state=down");
    assert_int_equal(poll(&(struct pollfd){near->nic->fabric->event_fd, POLLIN, 0}, 1, 60000), 1);
    RIG_UNTIL((refresh(near), !near->nic->info.up));
    rig_write(pair, 0, 4096, 0);
    RIG_UNTIL(pair->writer.broken);
    assert_true(pair->writer.unreachable);

    run("guest-link up v1", "0/*", "state=active");
    RIG_UNTIL((refresh(near), refresh(far), near->nic->info.up && far->nic->info.up));
    rig_prove(rig_pair(near, far));
}

TEST(an_address_is_followed_to_its_new_slot)
{
    int slot = near->nic->info.gid_index;
    run("ip address del 10.77.0.1/24 dev v0 && ip address add 10.77.9.1/24 dev v0", "0/mlx5_0",
        "gid.3=10.77.9.1");
    RIG_UNTIL((refresh(near), !near->nic->info.up));
    run("ip address add 10.77.0.1/24 dev v0 && guest-link up v0", "0/mlx5_0", "gid.5=10.77.0.1");
    RIG_UNTIL(refresh(near));
    assert_true(near->nic->info.up);
    assert_int_not_equal(near->nic->info.gid_index, slot);
    rig_prove(rig_pair(near, far));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        rig_test(the_bytes_cross_the_cable),
        rig_test(a_silent_peer_is_called_unreachable),
        rig_test(a_flap_is_seen_and_survived),
        rig_test(an_address_is_followed_to_its_new_slot),
    };
    if (emu_running()) {
        emu_set("0/mlx5_0", "gid.3=10.77.0.1");
        emu_set("0/mlx5_1", "gid.3=10.77.0.2");
    } else if (!getenv("FERRY_IN_GUEST")) {
        fprintf(stderr, "this changes the network, so it needs scripts/guest or emulated-nic\n");
        return 2;
    }
    return rig_run(argc, argv, "cables", tests, COUNT_OF(tests));
}
