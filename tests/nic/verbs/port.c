/* A port's attributes and tables. */
#include <endian.h>
#include <net/if.h>
#include <string.h>
#include <sys/param.h>

#include "tests/nic/verbs/library.h"

/* These two are newer than Debian 12's headers, or private. */
int ibv_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed);
int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *is_v2);

enum {
    /* Where ibv_port_attr once ended, and where it has since gained active_speed_ex. */
    OLD_PORT_ATTR_SIZE = 48,
    ACTIVE_SPEED_EX_OFFSET = 52,
    XDR_GBPS = 800,
    SPEED_XDR = 256,
};

static int ask(struct ibv_context *context, enum command which, unsigned port,
               struct message *message)
{
    *message = (struct message){.command = which, .port.number = port};
    return command(context, message);
}

int port_query(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size)
{
    struct message message;
    int error = ask(context, QUERY_PORT, port, &message);
    if (error)
        return error;
    memset(attr, 0, size);
    memcpy(attr, &message.port.attr, MIN(size, sizeof *attr));
    uint32_t speed = message.port.gbps == XDR_GBPS ? SPEED_XDR : message.port.attr.active_speed;
    if (size >= ACTIVE_SPEED_EX_OFFSET + sizeof speed)
        memcpy((char *)attr + ACTIVE_SPEED_EX_OFFSET, &speed, sizeof speed);
    return 0;
}

int(ibv_query_port)(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
    return port_query(context, port, (struct ibv_port_attr *)attr, OLD_PORT_ATTR_SIZE);
}

int ibv_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
    struct message message;
    int error = ask(context, QUERY_PORT, port, &message);
    if (!error)
        *speed = message.port.gbps * 10ULL;
    return error;
}

static int read_tables(struct ibv_context *context, unsigned port, unsigned index, unsigned slots,
                       struct message *message)
{
    return index < slots ? ask(context, READ_TABLES, port, message) : (errno = EINVAL);
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    struct message message;
    if (read_tables(context, port, index, GID_SLOTS, &message))
        return -1;
    *gid = message.port.gids[index].gid;
    return 0;
}

int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *is_v2)
{
    struct message message;
    if (read_tables(context, port, index, GID_SLOTS, &message))
        return -1;
    *is_v2 = message.port.gids[index].type == IBV_GID_TYPE_ROCE_V2;
    return 0;
}

static struct ibv_gid_entry entry_of(const struct message *tables, unsigned index)
{
    const struct gid_slot *slot = &tables->port.gids[index];
    return (struct ibv_gid_entry){slot->gid, index, tables->port.number, slot->type,
                                  if_nametoindex(tables->port.interface)};
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    struct message message;
    int error = flags || entry_size != sizeof *entry
                    ? EINVAL
                    : read_tables(context, port, index, GID_SLOTS, &message);
    if (error || !message.port.gids[index].used)
        return error ?: ENODATA;
    *entry = entry_of(&message, index);
    return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                             size_t max_entries, uint32_t flags, size_t entry_size)
{
    size_t count = 0;
    if (flags || entry_size != sizeof *entries)
        return -EINVAL;
    for (unsigned port = 1; port <= context_of(context)->port_count; port++) {
        struct message message;
        int error = ask(context, READ_TABLES, port, &message);
        if (error)
            return -error;
        for (unsigned index = 0; index < GID_SLOTS; index++) {
            if (!message.port.gids[index].used)
                continue;
            if (count == max_entries)
                return -EINVAL;
            entries[count++] = entry_of(&message, index);
        }
    }
    return (ssize_t)count;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
    struct message message;
    if (read_tables(context, port, index, PKEY_SLOTS, &message))
        return -1;
    *pkey = htobe16(message.port.pkeys[index]);
    return 0;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
    struct message message;
    if (ask(context, READ_TABLES, port, &message))
        return -1;
    for (int index = 0; index < PKEY_SLOTS; index++)
        if (message.port.pkeys[index] == be16toh(pkey))
            return index;
    errno = ENOENT;
    return -1;
}
