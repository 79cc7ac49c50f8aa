#include "daemon/control/dispatch.h"

#include "daemon/admin/drain.h"
#include "daemon/admin/errand.h"
#include "daemon/admin/order.h"
#include "daemon/admin/ping.h"
#include "daemon/admin/query.h"
#include "daemon/conn/ends.h"
#include "daemon/conn/inbound.h"
#include "daemon/conn/listener.h"
#include "daemon/conn/teardown.h"
#include "daemon/job/devices.h"
#include "daemon/job/regions.h"
#include "daemon/job/welcome.h"
#include "daemon/why/walk.h"

void dispatch_dismissal(struct local_client *client, const char *why)
{
    errands_forget_client(client);
    local_client_close(client, why);
}

void dispatch_client_lost(struct local_client *client)
{
    if (!client->job) {
        dispatch_dismissal(client, NULL);
        return;
    }
    teardown_note_departures(client->job);
    job_exited(client->job);
}

void dispatch_garbage(struct local_client *client)
{
    const char *why = "that is not a message of Ferry's protocol";
    if (client->job)
        job_dismiss(client->job, ERROR_BAD_REQUEST, why);
    else
        dispatch_dismissal(client, why);
}

static void reload(struct local_client *client)
{
    struct platform *platform = client->node->platform;
    Ferry__Query query = FERRY__QUERY__INIT;
    query.status = query.settings = true;
    if (platform->reload && !client->node->stopping)
        platform->reload(platform);
    query_begin(client, &query);
}

static bool is_for_operators(const Ferry__Request *request)
{
    return request->kind_case == FERRY__REQUEST__KIND_DRAIN ||
           request->kind_case == FERRY__REQUEST__KIND_DRAIN_NIC ||
           request->kind_case == FERRY__REQUEST__KIND_RELOAD ||
           request->kind_case == FERRY__REQUEST__KIND_PING ||
           request->kind_case == FERRY__REQUEST__KIND_ERRAND;
}

static void serve_job(struct job *job, struct frame *frame)
{
    const Ferry__Request *request = (const Ferry__Request *)frame->message;
    job->clock.has_spoken = true;
    switch (request->kind_case) {
    case FERRY__REQUEST__KIND_DEVICE:
        devices_add(job, request->device, frame);
        break;
    case FERRY__REQUEST__KIND_REGION:
        regions_add(job, request->region, frame);
        break;
    case FERRY__REQUEST__KIND_RELEASE:
        regions_release(job, request->release->id);
        break;
    case FERRY__REQUEST__KIND_LISTENER:
        listener_request(job, request->listener);
        break;
    case FERRY__REQUEST__KIND_END:
        ends_request(job, request->end);
        break;
    case FERRY__REQUEST__KIND_PROGRESS:
        job_take_progress(job, request->progress);
        break;
    default:
        job_dismiss(job, ERROR_BAD_REQUEST,
                    "the plugin sent a request that ferryd " FERRY_VERSION " does not know");
    }
}

struct query *dispatch_request(struct local_client *client, struct frame *frame)
{
    const Ferry__Request *request = (const Ferry__Request *)frame->message;
    struct platform *platform = client->node->platform;
    struct error why;
    if (client->job) {
        serve_job(client->job, frame);
    } else if (request->kind_case == FERRY__REQUEST__KIND_QUERY) {
        return query_begin(client, request->query);
    } else if (request->kind_case == FERRY__REQUEST__KIND_WHY) {
        if (!walk_for_client(client, request->why->job, &why))
            local_client_refuse(client, why.text);
    } else if (request->kind_case == FERRY__REQUEST__KIND_RECALL && platform->recall) {
        platform->recall(platform, client, request->recall);
    } else if (request->kind_case == FERRY__REQUEST__KIND_HELLO && !client->is_admin) {
        if (!local_client_has_room(client, request->hello->resuming, &why) ||
            !job_start(client, request->hello, &why))
            local_client_close(client, why.text);
    } else if (!is_for_operators(request)) {
        local_client_refuse(client,
                            "ferryd " FERRY_VERSION " does not know that request on this socket");
    } else if (!client->is_admin) {
        local_client_refuse(client,
                            "that request needs admin.sock, which is for root and ferryd's group");
    } else if (request->kind_case == FERRY__REQUEST__KIND_DRAIN) {
        drain_node(client, request->drain);
    } else if (request->kind_case == FERRY__REQUEST__KIND_DRAIN_NIC) {
        drain_nic(client, request->drain_nic);
    } else if (request->kind_case == FERRY__REQUEST__KIND_RELOAD) {
        reload(client);
    } else if (request->kind_case == FERRY__REQUEST__KIND_ERRAND) {
        errand_start(client, request->errand);
    } else if (!ping_for_client(client, request->ping->address, &why)) {
        local_client_refuse(client, why.text);
    }
    return NULL;
}

void dispatch_peer_message(struct peer *peer, const Ferry__PeerMessage *message)
{
    if (!peer_receive(peer, message))
        return;
    if (message->kind_case == FERRY__PEER_MESSAGE__KIND_ERRAND)
        order_take(peer, message->errand);
    else if (message->kind_case == FERRY__PEER_MESSAGE__KIND_RESULT)
        errand_take_result(peer, message->result);
    else if (!walk_receive(peer, message))
        inbound_receive(peer, message);
}
