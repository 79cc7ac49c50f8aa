/* ibv_modify_qp, by the kernel's tables of transitions for reliable connections and for EFA. */
#include <errno.h>
#include <netinet/in.h>

#include "tests/nic/fabric/completion.h"
#include "tests/nic/fabric/engine.h"
#include "tests/nic/fabric/firmware.h"
#include "tests/nic/fabric/route.h"

enum {
    FOR_INIT = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
    FOR_RTR = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
              IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
    FOR_RTS = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
              IBV_QP_MAX_QP_RD_ATOMIC,
    WHILE_SENDING = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER,
};

static const char *const state_names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

static int check_transition(const struct qp *qp, enum ibv_qp_state to, int mask)
{
    static const struct rule {
        bool legal;
        int required, optional;
    } srd[IBV_QPS_ERR + 1][IBV_QPS_ERR + 1] = {
        [IBV_QPS_RESET][IBV_QPS_INIT] = {true, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0},
        [IBV_QPS_INIT][IBV_QPS_RTR] = {true, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
        [IBV_QPS_RTR][IBV_QPS_RTS] = {true, IBV_QP_SQ_PSN,
                                      IBV_QP_CUR_STATE | IBV_QP_QKEY | IBV_QP_RNR_RETRY},
    };
    static const struct rule reliable[IBV_QPS_ERR + 1][IBV_QPS_ERR + 1] = {
        [IBV_QPS_RESET][IBV_QPS_INIT] = {true, FOR_INIT, 0},
        [IBV_QPS_INIT][IBV_QPS_INIT] = {true, 0, FOR_INIT},
        [IBV_QPS_INIT][IBV_QPS_RTR] = {true, FOR_RTR, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
        [IBV_QPS_RTR][IBV_QPS_RTS] = {true, FOR_RTS, WHILE_SENDING},
        [IBV_QPS_RTS][IBV_QPS_RTS] = {true, 0, WHILE_SENDING},
    };
    const struct rule(*table)[IBV_QPS_ERR + 1] = qp->srd ? srd : reliable;
    const struct context *context = qp->object.context;
    enum ibv_qp_state from = qp->sends->state;
    if (to > IBV_QPS_ERR)
        return violation(context, EINVAL, "modify_qp: there is no state %u", to);
    if (to == IBV_QPS_SQD || mask & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | IBV_QP_RATE_LIMIT))
        return EOPNOTSUPP;
    /* The program cannot know of a failure that has only just happened. */
    if (from == IBV_QPS_ERR && to != IBV_QPS_RESET && to != IBV_QPS_ERR &&
        qp->attr.qp_state != IBV_QPS_ERR)
        return EINVAL;
    if (!table[from][to].legal && to != IBV_QPS_RESET && (to != IBV_QPS_ERR || !from))
        return violation(context, EINVAL, "modify_qp: no transition leads from %s to %s",
                         state_names[from], state_names[to]);
    int missing = table[from][to].required & ~mask;
    int surplus = mask & ~(table[from][to].required | table[from][to].optional | IBV_QP_STATE);
    return missing || surplus
               ? violation(context, EINVAL, "modify_qp to %s: mask %#x is missing and %#x surplus",
                           state_names[to], missing, surplus)
               : 0;
}

static void merge(struct ibv_qp_attr *attr, const struct ibv_qp_attr *given, int mask)
{
#define TAKE(bit, field) (attr->field = mask & (bit) ? given->field : attr->field)
    TAKE(IBV_QP_STATE, qp_state);
    TAKE(IBV_QP_PKEY_INDEX, pkey_index);
    TAKE(IBV_QP_QKEY, qkey);
    TAKE(IBV_QP_PORT, port_num);
    TAKE(IBV_QP_ACCESS_FLAGS, qp_access_flags);
    TAKE(IBV_QP_AV, ah_attr);
    TAKE(IBV_QP_PATH_MTU, path_mtu);
    TAKE(IBV_QP_DEST_QPN, dest_qp_num);
    TAKE(IBV_QP_RQ_PSN, rq_psn);
    TAKE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
    TAKE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer);
    TAKE(IBV_QP_TIMEOUT, timeout);
    TAKE(IBV_QP_RETRY_CNT, retry_cnt);
    TAKE(IBV_QP_RNR_RETRY, rnr_retry);
    TAKE(IBV_QP_SQ_PSN, sq_psn);
    TAKE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic);
#undef TAKE
}

/* The first attribute that is out of range, or NULL. */
static const char *find_nonsense(const struct nic *nic, const struct ibv_qp_attr *attr)
{
    const struct ibv_ah_attr *to = &attr->ah_attr;
    if (attr->qp_state == IBV_QPS_RESET || attr->qp_state == IBV_QPS_ERR)
        return NULL;
    if (attr->port_num < 1 || attr->port_num > nic->port_count)
        return "port_num";
    if (attr->pkey_index >= (nic->roce ? 1 : PKEY_SLOTS))
        return "pkey_index";
    if (attr->qp_state == IBV_QPS_INIT || nic->efa_part)
        return NULL;
    bool needs_grh = nic->roce || nic->ports[attr->port_num - 1].grh_required;
    return to->port_num != attr->port_num                                  ? "ah_attr.port_num"
           : needs_grh && !to->is_global                                   ? "is_global"
           : to->is_global && to->grh.sgid_index >= GID_SLOTS              ? "sgid_index"
           : to->sl > 15                                                   ? "sl"
           : attr->path_mtu < IBV_MTU_256 || attr->path_mtu > IBV_MTU_4096 ? "path_mtu"
           : attr->dest_qp_num > SEQUENCE_MASK                             ? "dest_qp_num"
           : attr->max_dest_rd_atomic > RD_ATOMIC_MAX                      ? "max_dest_rd_atomic"
           : attr->max_rd_atomic > RD_ATOMIC_MAX                           ? "max_rd_atomic"
           : attr->min_rnr_timer > 31                                      ? "min_rnr_timer"
           : attr->timeout > 31                                            ? "timeout"
           : attr->retry_cnt > 7                                           ? "retry_cnt"
           : attr->rnr_retry > 7                                           ? "rnr_retry"
                                                                           : NULL;
}

static bool is_v4(const union ibv_gid *gid)
{
    return IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)gid);
}

/* On RoCE, the kernel asks for the neighbour's Ethernet address here. */
static int resolve(struct qp *qp, const struct ibv_qp_attr *attr, uint64_t *wait)
{
    const struct nic *nic = nic_of(qp);
    const struct ibv_ah_attr *to = &attr->ah_attr;
    struct qp probe = {.port = qp->port, .attr = *attr};
    if (nic->set.rtr_error)
        return nic->set.rtr_error;
    if (!to->is_global)
        return 0;
    probe.source = qp->source = qp->port->gids[to->grh.sgid_index];
    if (!qp->source.used)
        return ENODATA;
    if (nic->roce && is_v4(&qp->source.gid) != is_v4(&to->grh.dgid))
        return EINVAL;
    if (!nic->roce || !nic->set.arp_wait)
        return 0;
    const struct port *port = route_port(&probe);
    uint64_t now = clock_now();
    if (port && !route_loses(port, qp->port, now) && !route_loses(qp->port, port, now))
        return 0;
    *wait = nic->set.arp_wait;
    return ETIMEDOUT;
}

int modify_qp(struct call *call)
{
    struct qp *qp = call->object;
    struct nic *nic = nic_of(qp);
    int mask = call->message->qp.mask;
    struct ibv_qp_attr attr = qp->attr;
    attr.qp_state = qp->sends->state;
    merge(&attr, &call->message->qp.attr, mask);
    int error = check_transition(qp, attr.qp_state, mask);
    const char *nonsense = error ? NULL : find_nonsense(nic, &attr);
    if (nonsense)
        error = violation(call->context, EINVAL, "modify_qp: %s is wrong", nonsense);
    if (!error && attr.qp_state == IBV_QPS_RTR && !qp->srd)
        error = resolve(qp, &attr, &call->message->wait_ns);
    if (error)
        return error;

    if (attr.qp_state == IBV_QPS_RESET) {
        qp_abandon(qp);
        attr = (struct ibv_qp_attr){.cap = attr.cap};
    }
    if (mask & IBV_QP_PORT)
        qp->port = &nic->ports[attr.port_num - 1];
    if (mask & IBV_QP_RQ_PSN)
        qp->responder.psn = attr.rq_psn &= SEQUENCE_MASK;
    if (mask & IBV_QP_SQ_PSN)
        qp->requester.psn = attr.sq_psn &= SEQUENCE_MASK;
    qp->attr = attr;
    qp->sends->state = attr.qp_state;
    if (attr.qp_state == IBV_QPS_ERR)
        engine_attend(qp);
    return 0;
}
