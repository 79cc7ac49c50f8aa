/* The rails and planes that a job gives its NICs in NCCL_IB_HCA. Pure. */
#pragma once

/* Each is -1 if it is not known. */
struct placement {
    int rail, plane;
};

struct placement placement_of_nic(const char *setting, const char *name, unsigned port);
/* Of a device that joins `count` NICs. */
struct placement placement_of_group(const struct placement *members, unsigned count);
