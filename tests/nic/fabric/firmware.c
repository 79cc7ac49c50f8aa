#include "tests/nic/fabric/firmware.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/base/alloc.h"
#include "tests/nic/fabric/completion.h"
#include "tests/nic/fabric/engine.h"

enum {
    EVENT_PIPE_BYTES = 1 << 20,
    PHYSICAL_POLLING = 2,
    PHYSICAL_UP = 5,
};

bool speed_codes(uint64_t gbps, uint8_t *width, uint8_t *speed, const char **name)
{
    static const struct {
        unsigned gbps;
        uint8_t width, speed;
        const char *name;
    } speeds[] = {
        {10, 1, 4, "1X QDR"},   {25, 1, 32, "1X EDR"},   {40, 2, 4, "4X QDR"},
        {50, 1, 64, "1X HDR"},  {56, 2, 16, "4X FDR"},   {100, 2, 32, "4X EDR"},
        {200, 2, 64, "4X HDR"}, {400, 2, 128, "4X NDR"}, {800, 2, 128, "4X XDR"},
    };
    for (size_t i = 0; i < COUNT_OF(speeds); i++) {
        if (speeds[i].gbps == gbps) {
            *width = speeds[i].width;
            *speed = speeds[i].speed;
            *name = speeds[i].name;
            return true;
        }
    }
    return false;
}

static struct nic *find_nic(const struct message *message)
{
    EACH_NIC (nic)
        if (nic->set.present && nic->node == message->open.node &&
            strcmp(nic->name, message->open.nic) == 0)
            return nic;
    return NULL;
}

static int open_device(struct call *call)
{
    struct nic *nic = find_nic(call->message);
    struct context *context = call->context;
    struct fds *answer = call->answer;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    fcntl(ends[1], F_SETPIPE_SZ, EVENT_PIPE_BYTES);
    context->nic = nic;
    context->event_pipe = ends[1];
    context->doorbells = share_memory(sizeof *context->doorbells, answer);
    context->doorbells->command_delay_ns = call->message->wait_ns = nic->set.command_delay;
    answer->fds[answer->count++] = engine_share_alarm(nic->engine);
    answer->fds[answer->count++] = ends[0];
    call->message->count = nic->port_count;
    list_append(&nic->contexts, &context->in_nic);
    return 0;
}

void firmware_close(struct context *context)
{
    if (!context->nic)
        return;
    /* The kinds are in an order in which nothing goes before its users. */
    for (enum kind kind = 0; kind < KINDS; kind++)
        LIST_EACH (struct object, object, &context->objects[kind], in_context)
            object_destroy(object);
    list_remove(&context->in_nic);
    munmap(context->doorbells, sizeof *context->doorbells);
    close(context->event_pipe);
    *context = (struct context){.pid = context->pid, .socket = context->socket};
}

void firmware_reset(struct nic *nic)
{
    raise_everywhere(nic, IBV_EVENT_DEVICE_FATAL, 0);
    LIST_EACH (struct context, context, &nic->contexts, in_nic) {
        context->dead = true;
        LIST_EACH (struct qp, qp, &context->objects[KIND_QP], object.in_context)
            if (qp->sends->state != IBV_QPS_RESET)
                qp_fail(qp);
    }
}

static int close_device(struct call *call)
{
    firmware_close(call->context);
    return 0;
}

static int query_device(struct call *call)
{
    const struct nic *nic = call->context->nic;
    call->message->device = (struct ibv_device_attr){
        .fw_ver = "emulated",
        .node_guid = htobe64(nic->guid),
        .sys_image_guid = htobe64(nic->card_guid),
        .max_mr_size = UINT64_MAX,
        .page_size_cap = ~UINT64_C(0xfff),
        .vendor_id = 0x02c9,
        .vendor_part_id = 0x1021,
        .max_qp = (int)nic->set.max_qp,
        .max_qp_wr = (int)nic->set.max_qp_wr,
        .device_cap_flags =
            IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN,
        .max_sge = PIECES_MAX,
        .max_sge_rd = PIECES_MAX,
        .max_cq = 1 << 24,
        .max_cqe = (int)nic->set.max_cqe,
        .max_mr = (int)nic->set.max_mr,
        .max_pd = (int)nic->set.max_pd,
        .max_qp_rd_atom = RD_ATOMIC_MAX,
        .max_qp_init_rd_atom = RD_ATOMIC_MAX,
        .max_srq = nic->set.max_srq_wr ? 1 << 23 : 0,
        .max_srq_wr = (int)nic->set.max_srq_wr,
        .max_srq_sge = PIECES_MAX,
        .max_pkeys = PKEY_SLOTS,
        .phys_port_cnt = nic->port_count,
    };
    if (nic->efa_part) {
        struct ibv_device_attr *attr = &call->message->device;
        attr->vendor_id = EFA_VENDOR;
        attr->vendor_part_id = nic->efa_part;
        attr->max_qp_wr = EFA_SENDS_MAX;
        attr->max_sge = attr->max_sge_rd = EFA_SEND_PIECES;
        attr->max_cq = 2 * attr->max_qp;
        attr->max_ah = EFA_NO_HANDLE;
        attr->max_pkeys = 1;
    }
    return 0;
}

static int query_port(struct call *call)
{
    const struct nic *nic = call->context->nic;
    __typeof__(call->message->port) *answer = &call->message->port;
    const char *name;
    if (answer->number < 1 || answer->number > nic->port_count)
        return EINVAL;
    const struct port *port = &nic->ports[answer->number - 1];
    bool has_lid = !nic->roce && port->state == IBV_PORT_ACTIVE;
    answer->gbps = port->gbps;
    answer->attr = (struct ibv_port_attr){
        .state = port->state,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = __builtin_ctzl(port->mtu) - 7,
        .gid_tbl_len = GID_SLOTS,
        .max_msg_sz = MESSAGE_BYTES_MAX,
        .pkey_tbl_len = nic->roce ? 1 : PKEY_SLOTS,
        .lid = has_lid ? port->lid : 0,
        .sm_lid = has_lid,
        .max_vl_num = 3,
        .phys_state = port->state == IBV_PORT_DOWN ? PHYSICAL_POLLING : PHYSICAL_UP,
        .link_layer = nic->roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
        .flags = nic->roce || port->grh_required ? IBV_QPF_GRH_REQUIRED : 0,
    };
    if (nic->efa_part) {
        answer->attr.gid_tbl_len = answer->attr.pkey_tbl_len = 1;
        answer->attr.max_msg_sz = EFA_MESSAGE_MAX;
        answer->attr.lid = answer->attr.sm_lid = 0;
        answer->attr.link_layer = IBV_LINK_LAYER_UNSPECIFIED;
    }
    speed_codes(port->gbps, &answer->attr.active_width, &answer->attr.active_speed, &name);
    memcpy(answer->gids, port->gids, sizeof answer->gids);
    memcpy(answer->pkeys, port->pkeys, sizeof answer->pkeys);
    memcpy(answer->interface, port->interface, sizeof answer->interface);
    return 0;
}

static int destroy(struct call *call)
{
    struct object *object = call->object;
    if (object->users)
        return violation(call->context, EBUSY, "%s: %u objects still use it",
                         command_names[call->message->command], object->users);
    object_destroy(object);
    return 0;
}

static int modify_srq(struct call *call)
{
    struct srq *srq = call->object;
    const __typeof__(call->message->srq) *wanted = &call->message->srq;
    /* mlx5 cannot resize one either. */
    if (wanted->mask != IBV_SRQ_LIMIT || wanted->attr.srq_limit > srq->attr.max_wr)
        return EINVAL;
    srq->attr.srq_limit = wanted->attr.srq_limit;
    return 0;
}

static int query_srq(struct call *call)
{
    call->message->srq.attr = ((struct srq *)call->object)->attr;
    return 0;
}

static int query_qp(struct call *call)
{
    const struct qp *qp = call->object;
    struct ibv_qp_attr *attr = &call->message->qp.attr;
    *attr = qp->attr;
    attr->qp_state = attr->cur_qp_state = qp->sends->state;
    return 0;
}

static int query_ece(struct call *call)
{
    const struct qp *qp = call->object;
    const struct nic_settings *set = &call->context->nic->set;
    call->message->ece = qp->ece_set ? qp->ece : (struct ibv_ece){set->ece_vendor, set->ece, 0};
    return set->ece ? 0 : EOPNOTSUPP;
}

static int set_ece(struct call *call)
{
    struct qp *qp = call->object;
    const struct nic_settings *set = &call->context->nic->set;
    struct ibv_ece *ece = &call->message->ece;
    if (!set->ece)
        return EOPNOTSUPP;
    if (qp->attr.qp_state > IBV_QPS_INIT)
        return violation(call->context, EINVAL, "set_ece: it must come before RTR");
    if (ece->comp_mask || ece->vendor_id != set->ece_vendor)
        return EINVAL;
    ece->options &= set->ece;
    qp->ece = *ece;
    qp->ece_set = true;
    return 0;
}

static int read_data_direct(struct call *call)
{
    const char *path = call->context->nic->data_direct_path;
    snprintf(call->message->text, sizeof call->message->text, "/%s", path);
    return *path ? 0 : ENODEV;
}

static int note_violation(struct call *call)
{
    return violation(call->context, 0, "%s", call->message->text);
}

static int note_lost_receives(struct call *call)
{
    count(call->context->nic, LOST_RECEIVES, call->message->count);
    return 0;
}

static void count_command(struct nic *nic, const struct message *message)
{
    LIST_EACH (struct caller, caller, &nic->callers, in_nic) {
        if (memcmp(caller->thread, message->thread, sizeof caller->thread) == 0) {
            caller->commands[message->command]++;
            return;
        }
    }
    struct caller *caller = NEW(struct caller);
    memcpy(caller->thread, message->thread, sizeof caller->thread);
    caller->commands[message->command]++;
    list_append(&nic->callers, &caller->in_nic);
}

int firmware_run(struct call *call)
{
    static const struct {
        int (*run)(struct call *);
        /* What its handle names; KINDS if it has none. */
        enum kind kind;
        /* Whether it still works after a reset. */
        bool lasts;
    } table[CONTEXT_COMMANDS] = {
        [OPEN_DEVICE] = {open_device, KINDS, false},
        [QUERY_DEVICE] = {query_device, KINDS, false},
        [QUERY_PORT] = {query_port, KINDS, false},
        [ALLOC_PD] = {alloc_pd, KINDS, false},
        [DEALLOC_PD] = {destroy, KIND_PD, true},
        [REG_MR] = {reg_mr, KINDS, false},
        [REG_DMABUF_MR] = {reg_mr, KINDS, false},
        [DEREG_MR] = {destroy, KIND_MR, true},
        [CREATE_CQ] = {create_cq, KINDS, false},
        [DESTROY_CQ] = {destroy, KIND_CQ, true},
        [CREATE_SRQ] = {create_srq, KINDS, false},
        [MODIFY_SRQ] = {modify_srq, KIND_SRQ, false},
        [QUERY_SRQ] = {query_srq, KIND_SRQ, false},
        [DESTROY_SRQ] = {destroy, KIND_SRQ, true},
        [CREATE_QP] = {create_qp, KINDS, false},
        [MODIFY_QP] = {modify_qp, KIND_QP, false},
        [QUERY_QP] = {query_qp, KIND_QP, false},
        [DESTROY_QP] = {destroy, KIND_QP, true},
        [QUERY_ECE] = {query_ece, KIND_QP, false},
        [SET_ECE] = {set_ece, KIND_QP, false},
        [CREATE_AH] = {create_ah, KINDS, false},
        [DESTROY_AH] = {destroy, KIND_AH, true},
        [READ_TABLES] = {query_port, KINDS, false},
        [READ_DATA_DIRECT] = {read_data_direct, KINDS, false},
        [CLOSE_DEVICE] = {close_device, KINDS, true},
        [NOTE_VIOLATION] = {note_violation, KINDS, true},
        [NOTE_LOST_RECEIVES] = {note_lost_receives, KINDS, true},
    };
    struct context *context = call->context;
    enum command command = call->message->command;
    struct nic *nic = command == OPEN_DEVICE ? find_nic(call->message) : context->nic;
    if (!nic)
        return ENODEV;
    if (command < FIRMWARE_COMMANDS) {
        count_command(nic, call->message);
        if (nic->set.errors[command])
            return nic->set.errors[command];
    }
    if (context->dead && !table[command].lasts)
        return EIO;
    if (table[command].kind != KINDS &&
        !(call->object = object_find(context, table[command].kind, call->message->handle)))
        return violation(context, EINVAL, "%s: there is no such object", command_names[command]);
    if (command == REG_MR || command == REG_DMABUF_MR)
        return reg_mr(call);
    engines_pause();
    int error = table[command].run(call);
    engines_resume();
    return error;
}
