#include "client/nccl/placement.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* A mixture of planes is a plane of its own, with a bit below this one for each. */
    MIXED_PLANE_SHIFT = 14
};

/* Reads ":NUMBER", and leaves `at` after it. */
static int next_field(const char **at)
{
    if (**at != ':')
        return -1;
    char *end;
    const char *text = *at + 1;
    double number = strtod(text, &end);
    *at = text + strcspn(text, ":,");
    return end != text && number >= 0 && number <= INT16_MAX ? (int)number : -1;
}

struct placement placement_of_nic(const char *setting, const char *name, unsigned port)
{
    bool exact = *setting == '=';
    for (const char *at = setting + exact; *at && *setting != '^'; at += *at == ',') {
        size_t length = strcspn(at, ":,");
        bool named =
            length && strncmp(at, name, length) == 0 && (!exact || length == strcspn(name, ":"));
        at += length;
        int wanted_port = next_field(&at), rail = next_field(&at), plane = next_field(&at);
        if (named && (wanted_port < 0 || (unsigned)wanted_port == port))
            return (struct placement){rail, plane};
        at += strcspn(at, ",");
    }
    return (struct placement){-1, -1};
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
