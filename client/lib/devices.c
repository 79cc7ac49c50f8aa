#include "client/lib/devices.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/lib/memfd.h"

/* As in enum nic_kind, whose numbers never change. */
enum {
    KIND_INFINIBAND = 2,
    KIND_ROCE = 3,
};

static struct client_device *make_device(struct client *client, const struct device_info *info)
{
    struct client_device *device =
        client->known_count < DEVICES_MAX ? calloc(1, sizeof *device) : NULL;
    if (device) {
        *device = (struct client_device){
            .client = client, .info = *info, .arena_fd = -1, .doorbell_fd = -1};
        unsigned fabric = client->session.first.fabric;
        bool may_clash =
            info->member_count == 1 && (fabric == KIND_INFINIBAND || fabric == KIND_ROCE);
        snprintf(device->info.own_name, sizeof device->info.own_name,
                 may_clash ? "%.72s" OWN_NAME_SUFFIX : "%s", info->name);
        client->known_devices[client->known_count++] = device;
    }
    return device;
}

bool devices_begin(struct client *client, struct error *error)
{
    for (unsigned i = 0; i < client->session.first.nic_count; i++) {
        const struct offered_nic *nic = &client->session.first.nics[i];
        struct device_info info = {.pci_path = nic->pci_path,
                                   .guid = nic->guid,
                                   .port = nic->port,
                                   .speed_mbps = nic->speed_mbps,
                                   .order = nic->order < ORDER_LL128 ? nic->order : ORDER_LL128,
                                   .gpu_way = nic->gpu_way,
                                   .data_direct = nic->data_direct,
                                   .member_count = 1,
                                   .members = {i}};
        snprintf(info.name, sizeof info.name, "%s", nic->name);
        if (!(client->devices[i] = make_device(client, &info)))
            return out_of_memory(error);
        client->device_count++;
    }
    return true;
}

void device_close_files(struct client_device *device)
{
    if (device->arena_fd >= 0)
        close(device->arena_fd);
    if (device->doorbell_fd >= 0)
        close(device->doorbell_fd);
    device->arena_fd = device->doorbell_fd = -1;
}

void devices_free(struct client *client)
{
    while (client->known_count) {
        struct client_device *device = client->known_devices[--client->known_count];
        if (device->arena)
            memfd_unmap(device->arena, sizeof(struct arena));
        device_close_files(device);
        free(device);
    }
}

static bool describe_joined(const struct client *client, const int *members, int count,
                            struct device_info *info, struct error *error)
{
    if (count < 1 || count > RAILS_MAX)
        return failed(error, ERROR_USAGE, "a device joins 1 to %d NICs, not %d", RAILS_MAX, count);
    uint64_t seen = 0;
    for (int i = 0; i < count; i++) {
        unsigned index = (unsigned)members[i];
        if (index >= client->session.first.nic_count || seen >> index & 1)
            return failed(error, ERROR_USAGE, "device %d is not a NIC, or is named twice",
                          members[i]);
        seen |= UINT64_C(1) << index;
        const struct device_info *member = &client->devices[index]->info;
        if (i == 0) {
            *info = *member;
            continue;
        }
        size_t length = strlen(info->name);
        snprintf(info->name + length, sizeof info->name - length, "+%.71s", member->name);
        info->speed_mbps += member->speed_mbps;
        info->data_direct |= member->data_direct;
        info->order = member->order < info->order ? member->order : info->order;
        if (member->gpu_way != info->gpu_way)
            info->gpu_way = FERRY__GPU_WAY__GPU_WAY_NONE;
        info->members[info->member_count++] = index;
    }
    /* NCCL tells devices apart by name, and asks for groups of one too. */
    if (count == 1)
        snprintf(info->name, sizeof info->name, "%.71s+", client->devices[*members]->info.name);
    return true;
}

/* Each communicator asks for the same groups again. */
static struct client_device *find_or_make(struct client *client, const struct device_info *info)
{
    for (unsigned i = client->session.first.nic_count; i < client->known_count; i++) {
        const struct device_info *known = &client->known_devices[i]->info;
        if (known->member_count == info->member_count &&
            memcmp(known->members, info->members, sizeof info->members) == 0)
            return client->known_devices[i];
    }
    return make_device(client, info);
}

bool devices_join(struct client *client, const int *members, int count, unsigned *index,
                  struct error *error)
{
    struct device_info info;
    if (!describe_joined(client, members, count, &info, error))
        return false;
    struct client_device *device = find_or_make(client, &info);
    if (!device)
        return failed(error, ERROR_SYSTEM, "there is no room for another device");
    if (client->joins_are_stale)
        client->device_count = client->session.first.nic_count;
    client->joins_are_stale = false;
    for (*index = 0; *index < client->device_count; ++*index)
        if (client->devices[*index] == device)
            return true;
    client->devices[client->device_count++] = device;
    return true;
}

static enum send_result tell(struct object *object, struct client_platform *platform)
{
    const struct client_device *device = CONTAINER_OF(object, struct client_device, object);
    Ferry__NicKey keys[RAILS_MAX], *list[RAILS_MAX];
    for (unsigned i = 0; i < device->info.member_count; i++) {
        const struct device_info *member = &device->client->devices[device->info.members[i]]->info;
        ferry__nic_key__init(list[i] = &keys[i]);
        keys[i].guid = member->guid;
        keys[i].port = member->port;
    }
    Ferry__Device message = FERRY__DEVICE__INIT;
    message.id = object->id;
    message.n_nics = device->info.member_count;
    message.nics = list;
    message.order = device->client->order;
    Ferry__Request request = FERRY__REQUEST__INIT;
    request.kind_case = FERRY__REQUEST__KIND_DEVICE;
    request.device = &message;
    return platform->send(platform, &request, (int[]){device->arena_fd, device->doorbell_fd}, 2);
}

static const struct object_ops device_ops = {.kind = OBJECT_DEVICE, .tell = tell};

static bool make_files(struct client_device *device, struct error *error)
{
    if (device->doorbell_fd < 0 &&
        (device->doorbell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return failed(error, ERROR_SYSTEM, "cannot create an eventfd: %s", strerror(errno));
    return memfd_ensure(&device->arena_fd, "ferry-rings", sizeof(struct arena), error) &&
           (device->arena = memfd_map(device->arena_fd, 0, sizeof(struct arena), error));
}

struct client_device *device_use(struct client *client, unsigned index, struct error *error)
{
    if (index >= client->device_count) {
        error_set(error, ERROR_USAGE, "there is no device %d", (int)index);
        return NULL;
    }
    struct client_device *device = client->devices[index];
    if (device->object.refused) {
        session_ask_again(&client->session, &device->object);
    } else if (!device->arena) {
        if (!make_files(device, error))
            return NULL;
        session_add(&client->session, &device->object, &device_ops);
    }
    return device;
}
