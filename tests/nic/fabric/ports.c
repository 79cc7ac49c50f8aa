#include "tests/nic/fabric/ports.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

enum {
    FLID_SLOT = 1
};

void port_address(const struct port *port, char text[16])
{
    snprintf(text, 16, "10.%u.%u.%u", (uint8_t)(100 + port->subnet), (uint8_t)port->nic->node,
             (uint8_t)port->place);
}

bool port_set_gid(struct port *port, unsigned slot, const char *text)
{
    char address[80];
    size_t length = strcspn(text, "/");
    bool v1 = strcmp(text + length, "/v1") == 0;
    struct gid_slot entry = {.used = true,
                             .type = !port->nic->roce ? IBV_GID_TYPE_IB
                                     : v1             ? IBV_GID_TYPE_ROCE_V1
                                                      : IBV_GID_TYPE_ROCE_V2};
    snprintf(address, sizeof address, "%s%.*s", strchr(text, ':') ? "" : "::ffff:", (int)length,
             text);
    if (strcmp(text, "none") == 0)
        entry = (struct gid_slot){0};
    else if (inet_pton(AF_INET6, address, entry.gid.raw) != 1 || (text[length] && !v1))
        return false;
    port->gids[slot] = entry;
    return true;
}

void port_reset_gids(struct port *port)
{
    const struct nic *nic = port->nic;
    uint64_t prefix = UINT64_C(0xfe80) << 48 | (nic->roce ? 0 : port->subnet);
    struct gid_slot *gids = port->gids;
    char address[16];
    memset(port->gids, 0, sizeof port->gids);
    gids[0].gid.global.subnet_prefix = htobe64(prefix);
    gids[0].gid.global.interface_id = htobe64(nic->guid + port->number);
    gids[0].used = true;
    if (nic->roce) {
        port_address(port, address);
        port_set_gid(port, 3, address);
        gids[1] = gids[0];
        gids[2] = gids[3];
        gids[0].type = gids[2].type = IBV_GID_TYPE_ROCE_V1;
        gids[1].type = IBV_GID_TYPE_ROCE_V2;
    } else if (port->flid) {
        gids[FLID_SLOT] = gids[0];
        gids[FLID_SLOT].gid.global.subnet_prefix = htobe64(prefix | port->flid << 16);
    }
}

static bool have_same_gids(const struct port *a, const struct port *b)
{
    for (unsigned i = 0; i < GID_SLOTS; i++)
        if (a->gids[i].type != b->gids[i].type ||
            memcmp(a->gids[i].gid.raw, b->gids[i].gid.raw, 16) != 0)
            return false;
    return true;
}

/* A new speed or MTU raises nothing by itself. */
void port_announce(const struct port *port, const struct port *before)
{
    bool active = port->state == IBV_PORT_ACTIVE;
    if (!have_same_gids(port, before))
        raise_everywhere(port->nic, IBV_EVENT_GID_CHANGE, port->number);
    if (port->lid != before->lid)
        raise_everywhere(port->nic, IBV_EVENT_LID_CHANGE, port->number);
    if (memcmp(port->pkeys, before->pkeys, sizeof port->pkeys) != 0)
        raise_everywhere(port->nic, IBV_EVENT_PKEY_CHANGE, port->number);
    if (active != (before->state == IBV_PORT_ACTIVE))
        raise_everywhere(port->nic, active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR,
                         port->number);
}
