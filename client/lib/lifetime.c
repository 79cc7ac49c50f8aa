#include "client/lib/lifetime.h"

#include <stdlib.h>
#include <unistd.h>

#include "client/lib/cache.h"
#include "client/lib/devices.h"

struct client *client_new(struct client_platform *platform, const struct attach_options *options)
{
    struct client *client = calloc(1, sizeof *client);
    if (!client)
        return NULL;
    session_init(&client->session, platform, options);
    pthread_mutex_init(&client->cache.lock, NULL);
    client->shadows_fd = -1;
    return client;
}

void client_close_files(struct client *client)
{
    LIST_EACH (struct client_region, region, &client->session.objects[OBJECT_REGION],
               object.in_kind)
        if (region->gpu)
            gpu_export_close_files(region->gpu);
    for (unsigned i = 0; i < client->known_count; i++)
        device_close_files(client->known_devices[i]);
    if (client->shadows_fd >= 0)
        close(client->shadows_fd);
    client->shadows_fd = -1;
}

void client_free(struct client *client)
{
    LIST_EACH (struct end, end, &client->session.objects[OBJECT_END], object.in_kind)
        cache_orphan(end);
    cache_free(&client->cache);
    session_finish(&client->session);
    client_close_files(client);
    devices_free(client);
    free(client);
}
