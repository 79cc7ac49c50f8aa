#include "client/nccl/placement.h"

#include "common/hca_list.h"

enum {
    /* A mixture of planes is a plane of its own, with a bit below this one for each. */
    MIXED_PLANE_SHIFT = 14
};

struct placement placement_of_nic(const char *setting, const char *name, unsigned port)
{
    struct hca_list list = hca_list_open(setting);
    struct hca_entry entry;
    return !list.excludes && hca_list_find(&list, name, port, &entry)
               ? (struct placement){entry.rail, entry.plane}
               : (struct placement){-1, -1};
}

struct placement placement_of_group(const struct placement *members, unsigned count)
{
    struct placement group = members[0];
    int mixture = 1 << MIXED_PLANE_SHIFT;
    bool is_mixed = false;
    for (unsigned i = 0; i < count; i++) {
        if (members[i].rail != group.rail)
            group.rail = -1;
        is_mixed |= members[i].plane != group.plane;
        mixture |= members[i].plane < 0 ? -1 : 1 << members[i].plane % MIXED_PLANE_SHIFT;
    }
    group.plane = is_mixed ? mixture : group.plane;
    return group;
}
