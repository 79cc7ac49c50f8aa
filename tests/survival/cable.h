/* Two daemons at the ends of a cable that the test can cut: the first rail of the emulator or of
 * the guest's Soft-RoCE NICs, or else TCP on a veth pair between two network namespaces. The test's
 * process moves into one for good. */
#pragma once

#include "tests/integration/harness/harness.h"

enum cut {
    CUT_UNPLUG,
    /* The ports stay up, and every packet is lost. */
    CUT_LOSE_PACKETS,
};

const char *needs_cable(void);
/* Lays a new cable, and starts the daemons, which come from FERRYD_NEW. */
void cable_lay(struct ferryd *near, struct ferryd *far);
const char *cable_nic(enum side side);
/* A setting that adds a second RDMA rail, which is never cut. */
const char *cable_both_rails(enum side side);
void cable_cut(enum cut cut);
void cable_mend(enum cut cut);
