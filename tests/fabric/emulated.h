/* node.h's node, with emulated NICs (tests/nic). */
#pragma once

#include "tests/fabric/node.h"
#include "tests/nic/control.h"

#define IB_NIC(name, more) "[nic " name "]\nsocket = 0\n" more "\n"
#define ROCE_NIC(name, more) IB_NIC(name, "link = roce\n" more)

/* Starts the NICs, and does not discover them. */
static inline void node_build(const char *machine)
{
    emu_start(machine, "--nodes 1");
    node_sysfs = emu_sysfs(0);
    node_devices = emu_devices(0);
}

/* Whatever the back end made must be gone once it has been closed. */
static inline int node_demolish(void **state)
{
    static const char *const objects[] = {"contexts", "pds", "mrs", "cqs", "srqs", "qps"};
    int status = node_tear_down(state);
    uint64_t left = 0;
    node_sysfs = node_devices = NULL;
    if (!emu_running())
        return status;
    for (size_t i = 0; i < COUNT_OF(objects); i++)
        left += emu_count("*", objects[i]);
    emu_stop();
    assert_int_equal(left, 0);
    return status;
}

#define emulated_test(name) cmocka_unit_test_setup_teardown(name, node_set_up, node_demolish)

static inline struct client *only_client(const char *machine)
{
    node_build(machine);
    node_discover();
    return node_client(0, "pid 7");
}

/* A NIC's, counted back from the newest, which is 0. It lasts until the next call. */
static inline const struct emu_qp *queue_pair_of(const char *target, unsigned age)
{
    static struct emu_qp qps[128];
    unsigned count = emu_qps(target, qps, COUNT_OF(qps));
    assert_in_range(count, age + 1, COUNT_OF(qps));
    return &qps[count - 1 - age];
}

/* These two are for a node with one NIC. */
static inline const struct emu_qp *queue_pair(unsigned age)
{
    return queue_pair_of("*", age);
}

static inline const struct emu_qp *newest_writer(void)
{
    return queue_pair(1);
}
