/* The client itself, and its devices. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "client/lib/memfd.h"
#include "client/lib/state.h"

static struct device *add_device(struct client *client, const struct device_info *info)
{
    struct device *device = client->device_count < DEVICES_MAX ? calloc(1, sizeof *device) : NULL;
    if (device) {
        *device =
            (struct device){.client = client, .info = *info, .arena_fd = -1, .doorbell_fd = -1};
        client->devices[client->device_count++] = device;
    }
    return device;
}

struct client *client_open(const struct attach_options *options, uint64_t timeout_ms,
                           struct error *error)
{
    struct client *client = calloc(1, sizeof *client);
    if (!client) {
        (void)out_of_memory(error);
        return NULL;
    }
    client->session = session_open(options, timeout_ms, error);
    if (!client->session) {
        free(client);
        return NULL;
    }
    client->shadows_fd = -1;
    pthread_mutex_init(&client->cache.lock, NULL);
    for (unsigned i = 0; i < client->session->first.nic_count; i++) {
        const struct offered_nic *nic = &client->session->first.nics[i];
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
        if (!add_device(client, &info))
            break;
    }
    return client;
}

void client_disown(struct client *client)
{
    session_disown(client->session);
}

const char *client_warning(const struct client *client)
{
    return client->session->first.warning;
}

void client_set_order(struct client *client, enum write_order order)
{
    pthread_mutex_lock(&client->session->lock);
    client->order = order;
    pthread_mutex_unlock(&client->session->lock);
}

unsigned client_device_count(struct client *client)
{
    pthread_mutex_lock(&client->session->lock);
    unsigned count = client->device_count;
    pthread_mutex_unlock(&client->session->lock);
    return count;
}

const struct device_info *client_device(struct client *client, unsigned index)
{
    return index < client_device_count(client) ? &client->devices[index]->info : NULL;
}

static bool describe_joined(const struct client *client, const int *members, int count,
                            struct device_info *info, struct error *error)
{
    if (count < 1 || count > RAILS_MAX)
        return failed(error, ERROR_USAGE, "a device joins 1 to %d NICs, not %d", RAILS_MAX, count);
    uint64_t seen = 0;
    for (int i = 0; i < count; i++) {
        unsigned index = (unsigned)members[i];
        if (index >= client->session->first.nic_count || index >= client->device_count ||
            seen >> index & 1)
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

static bool find_or_add(struct client *client, const struct device_info *info, unsigned *index,
                        struct error *error)
{
    /* Each communicator asks for the same groups again. */
    for (*index = client->session->first.nic_count; *index < client->device_count; ++*index) {
        const struct device_info *known = &client->devices[*index]->info;
        if (known->member_count == info->member_count &&
            memcmp(known->members, info->members, sizeof info->members) == 0)
            return true;
    }
    return add_device(client, info) ||
           failed(error, ERROR_SYSTEM, "there is no room for another device");
}

bool client_join_devices(struct client *client, const int *members, int count, unsigned *index,
                         struct error *error)
{
    struct device_info info;
    pthread_mutex_lock(&client->session->lock);
    bool joined = describe_joined(client, members, count, &info, error) &&
                  find_or_add(client, &info, index, error);
    pthread_mutex_unlock(&client->session->lock);
    return joined;
}

static bool tell(struct object *object, struct frame_writer *writer)
{
    const struct device *device = CONTAINER_OF(object, struct device, object);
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
    return frame_queue(writer, &request.base, (int[]){device->arena_fd, device->doorbell_fd}, 2);
}

static const struct object_ops device_ops = {OBJECT_DEVICE, tell, NULL};

bool device_open(struct device *device, struct error *error)
{
    if (device->object.ops && !device->object.refused)
        return true;
    if (device->doorbell_fd < 0 &&
        (device->doorbell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return failed(error, ERROR_SYSTEM, "cannot create an eventfd: %s", strerror(errno));
    if (!device->arena &&
        (!memfd_ensure(&device->arena_fd, "ferry-rings", sizeof(struct arena), error) ||
         !(device->arena = memfd_map(device->arena_fd, 0, sizeof(struct arena), error))))
        return false;
    /* What was refused once may be granted now. */
    session_forget(&device->object);
    session_add(device->client->session, &device->object, &device_ops);
    return true;
}
