#include "tests/survival/cable.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

#include "tests/survival/tools.h"

static int namespaces[2] = {-1, -1};

__attribute__((format(printf, 1, 2))) static bool run(const char *format, ...)
{
    char command[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    return system(command) == 0;
}

/* A daemon finds its NICs in /sys, which shows the namespace of whoever mounted it. */
static bool mount_own_sysfs(void)
{
    return take_own_mounts() && mount("sysfs", "/sys", "sysfs", 0, NULL) == 0;
}

static bool try_veth(void)
{
    return unshare(CLONE_NEWNET) == 0 && mount_own_sysfs() &&
           run("ip link add v0 type veth peer name v1");
}

const char *needs_cable(void)
{
    if (!ferryd_on_tcp())
        return emu_running() ? NULL : needs_guest();
    return would_succeed(try_veth) ? NULL : "needs root, network namespaces, veth and ip";
}

static void enter(enum side side)
{
    CHECK(setns(namespaces[side], CLONE_NEWNET) == 0);
}

/* Packets are lost by sending them to an Ethernet address that no one has. */
static void set_neighbours(bool right)
{
    for (enum side side = NEAR; side <= FAR; side++) {
        enter(side);
        CHECK(run("ip neighbour replace 10.77.0.%d dev v%d lladdr 02:00:00:00:%02d:%02d", 2 - side,
                  side, !right, 1 - side));
    }
}

static void make_namespaces(void)
{
    for (enum side side = NEAR; side <= FAR; side++) {
        CHECK(unshare(CLONE_NEWNET) == 0);
        if (namespaces[side] >= 0)
            close(namespaces[side]);
        CHECK((namespaces[side] = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC)) >= 0);
    }
    enter(NEAR);
    CHECK(run("ip link add v0 address 02:00:00:00:00:00 type veth peer name v1 "
              "address 02:00:00:00:00:01 netns /proc/%d/fd/%d",
              getpid(), namespaces[FAR]));
    for (enum side side = NEAR; side <= FAR; side++) {
        enter(side);
        CHECK(run("ip link set lo up && ip address add 10.77.0.%d/24 dev v%d && ip link set v%d up",
                  side + 1, side, side));
    }
    set_neighbours(true);
}

static void spawn_in_namespace(struct ferryd *ferryd)
{
    bool near = ferryd->side == NEAR;
    enter(ferryd->side);
    CHECK(mount_own_sysfs());
    AWAIT(run("grep -qx up /sys/class/net/v%d/operstate", ferryd->side));
    ferryd_set(ferryd, near ? "nics.include=v0" : "nics.include=v1");
    ferryd_set(ferryd, near ? "peers.listen=10.77.0.1:7483" : "peers.listen=10.77.0.2:7483");
    ferryd_spawn(ferryd);
}

/* Unless the test has chosen the NICs. */
static void keep_to_the_cable(struct ferryd *ferryd)
{
    for (const char *const *setting = ferryd->settings; *setting; setting++)
        if (strstr(*setting, "nics.include="))
            return;
    ferryd_set(ferryd, "nics.include=mlx5_0");
}

void cable_lay(struct ferryd *near, struct ferryd *far)
{
    if (ferryd_on_tcp()) {
        make_namespaces();
        spawn_in_namespace(near);
        spawn_in_namespace(far);
    } else {
        if (emu_running()) {
            keep_to_the_cable(near);
            keep_to_the_cable(far);
        }
        ferryd_spawn(far);
    }
    ferryd_start(near);
    ferryd_start(far);
}

const char *cable_nic(enum side side)
{
    if (ferryd_on_tcp())
        return side == NEAR ? "v0" : "v1";
    return emu_running() ? "mlx5_0" : side == NEAR ? "rxe0" : "rxe1";
}

const char *cable_both_rails(enum side side)
{
    return emu_running()  ? "nics.include=mlx5_0,mlx5_1"
           : side == NEAR ? "nics.include=rxe0,rxe2"
                          : "nics.include=rxe1,rxe3";
}

static void set_cable(enum cut cut, bool whole)
{
    if (emu_running()) {
        static const char *const settings[][2] = {{"state=down", "state=active"},
                                                  {"lose=forever", "lose=0"}};
        emu_set("*/mlx5_0", "%s", settings[cut][whole]);
        return;
    }
    if (!ferryd_on_tcp()) {
        static const char *const verbs[][2] = {{"down", "up"}, {"drop", "pass"}};
        CHECK(run("guest-link %s v0", verbs[cut][whole]));
        return;
    }
    enter(NEAR);
    if (cut == CUT_UNPLUG)
        CHECK(run("ip link set v0 %s", whole ? "up" : "down"));
    if (whole || cut == CUT_LOSE_PACKETS)
        set_neighbours(whole);
}

void cable_cut(enum cut cut)
{
    set_cable(cut, false);
}

void cable_mend(enum cut cut)
{
    set_cable(cut, true);
}
