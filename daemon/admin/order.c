#include "daemon/admin/order.h"

#include <stdlib.h>

#include "daemon/admin/ping.h"
#include "daemon/admin/report.h"
#include "daemon/base/alloc.h"
#include "daemon/why/waiting.h"

/* A job between two steps is still at work. */
#define BUSY_WITHIN (2 * SECOND)

void order_answer(const struct orderer *orderer, Ferry__Result *result)
{
    struct peer *peer = map_get(&orderer->node->channels, orderer->channel);
    Ferry__PeerMessage message = FERRY__PEER_MESSAGE__INIT;
    Ferry__Result too_long = FERRY__RESULT__INIT;
    too_long.failure = (char *)"its answer does not fit a message";
    message.kind_case = FERRY__PEER_MESSAGE__KIND_RESULT;
    message.result =
        ferry__result__get_packed_size(result) < FRAME_MAX_REQUEST - 32 ? result : &too_long;
    message.result->id = orderer->id;
    if (peer)
        peer_send(peer, &message);
}

void order_fail(const struct orderer *orderer, const char *why)
{
    Ferry__Result result = FERRY__RESULT__INIT;
    result.failure = (char *)why;
    order_answer(orderer, &result);
}

bool order_yields(const struct orderer *orderer)
{
    Ferry__Result result = FERRY__RESULT__INIT;
    LIST_EACH (struct job, job, &orderer->node->jobs, in_node) {
        uint64_t moved_at = job_moved_at(job);
        result.busy |= !job->is_gauge && !list_is_empty(&job->connections) &&
                       node_now(orderer->node) - moved_at < BUSY_WITHIN;
    }
    result.failure = (char *)"a job has traffic there";
    if (result.busy)
        order_answer(orderer, &result);
    return result.busy;
}

static void describe(const struct orderer *orderer)
{
    struct report *report = report_new();
    Ferry__Result result = FERRY__RESULT__INIT;
    report_status(report, orderer->node);
    report_nics(report, orderer->node);
    report_settings(report, orderer->node);
    for (size_t i = 0; i < report->message.n_nics; i++)
        report->message.nics[i]->n_gpu_mechanisms = report->message.nics[i]->n_counters = 0;
    result.report = &report->message;
    order_answer(orderer, &result);
    report_free(report);
}

static void answer_ping(void *orderer, Ferry__PingResult *ping)
{
    Ferry__Result result = FERRY__RESULT__INIT;
    result.ping = ping;
    order_answer(orderer, &result);
    free(orderer);
}

static void ping(const struct orderer *orderer, const char *address)
{
    struct error why;
    struct orderer *kept = alloc_copy(orderer, sizeof *orderer);
    if (ping_start(orderer->node, address, answer_ping, kept, &why))
        return;
    order_fail(orderer, why.text);
    free(kept);
}

void order_take(struct peer *peer, const Ferry__Errand *errand)
{
    struct platform *platform = peer->node->platform;
    const struct orderer orderer = {peer->node, peer->serial, errand->id};
    const Ferry__Order *order = errand->order;
    if (!peer->has_key || !order)
        order_fail(&orderer, "orders are taken only over a channel with the cluster's key");
    else if (order->describe)
        describe(&orderer);
    else if (*order->ping)
        ping(&orderer, order->ping);
    else if (!order->n_listen == !order->n_send || !platform->gauge)
        order_fail(&orderer, "ferryd " FERRY_VERSION " does not know that order");
    else if (!order_yields(&orderer))
        platform->gauge(platform, &orderer, order);
}
