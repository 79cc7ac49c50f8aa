#include "tests/fabric/fake_verbs.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/topology/address.h"
#include "proto/list.h"
#include "tests/fabric/node.h"

/* NOLINTBEGIN(misc-unused-parameters): these follow the library's declarations. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#undef ibv_query_port

struct fake_cq {
    struct ibv_cq cq;
    struct ibv_wc entries[256];
    unsigned added, taken;
};

struct fake_verbs verbs;

void fake_verbs_reset(void)
{
    memset(&verbs, 0, sizeof verbs);
    verbs.cq_size = 4096;
    verbs.qp_limit = verbs.pd_limit = COUNT_OF(verbs.qps);
}

void fake_verbs_set_gid(struct fake_verbs_port *port, unsigned slot, const char *address)
{
    struct ip_address ip;
    assert_true(ip_parse(address, &ip));
    memcpy(port->gids[slot].gid.raw, &ip, sizeof ip);
    port->gids[slot].gid_index = slot;
    port->gids[slot].gid_type = port->attributes.lid ? IBV_GID_TYPE_IB : IBV_GID_TYPE_ROCE_V2;
}

struct fake_verbs_port *fake_verbs_add(const char *device, unsigned port, const char *address)
{
    if (port == 1) {
        node_add_uverbs(device, (int)verbs.device_count);
        snprintf(verbs.devices[verbs.device_count++].device.name, IBV_SYSFS_NAME_MAX, "%s", device);
    }
    struct fake_verbs_port *added = &verbs.devices[verbs.device_count - 1].ports[port];
    added->attributes = (struct ibv_port_attr){.state = IBV_PORT_ACTIVE,
                                               .active_mtu = IBV_MTU_4096,
                                               .gid_tbl_len = COUNT_OF(added->gids),
                                               .pkey_tbl_len = COUNT_OF(added->pkeys),
                                               .max_msg_sz = 1U << 31,
                                               .active_width = 2,
                                               .active_speed = 32,
                                               .lid = address ? 0 : 10 + verbs.device_count};
    fake_port(device, port, address ? "Ethernet" : "InfiniBand", "100 Gb/sec (4X EDR)");
    address = address ?: "fe80::2:c903:0:1";
    fake_verbs_set_gid(added, 3, address);
    fake_file(address, "class/infiniband/%s/ports/%u/gids/3", device, port);
    fake_file("RoCE v2", "class/infiniband/%s/ports/%u/gid_attrs/types/3", device, port);
    return added;
}

void fake_verbs_event(unsigned device, enum ibv_event_type type, int port)
{
    struct fake_verbs_device *at = &verbs.devices[device];
    at->events[at->event_count++] = (struct ibv_async_event){{.port_num = port}, type};
}

void fake_verbs_complete(struct fake_verbs_qp *qp, unsigned request, enum ibv_wc_status status)
{
    struct fake_cq *cq = CONTAINER_OF(qp->qp.send_cq, struct fake_cq, cq);
    cq->entries[cq->added++ % COUNT_OF(cq->entries)] =
        (struct ibv_wc){.wr_id = qp->sent[request].wr_id,
                        .status = status,
                        .qp_num = qp->qp.qp_num,
                        .vendor_err = status ? 81 : 0,
                        .opcode = status ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RDMA_WRITE,
                        .byte_len = 32767};
}

static struct fake_verbs_device *device_of(struct ibv_context *context)
{
    return CONTAINER_OF(context->device, struct fake_verbs_device, device);
}

static void *make(size_t size)
{
    verbs.others++;
    return alloc_zeroed(1, size);
}

static int unmake(void *object)
{
    verbs.others--;
    free(object);
    return 0;
}

static void *fail_with(int error)
{
    errno = error;
    return NULL;
}

static int post_send(struct ibv_qp *base, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    struct fake_verbs_qp *qp = CONTAINER_OF(base, struct fake_verbs_qp, qp);
    for (qp->doorbells++; wr; wr = wr->next) {
        unsigned slot = qp->sent_count++ % COUNT_OF(qp->sent);
        qp->sent[slot] = *wr;
        qp->pieces[slot] = *wr->sg_list;
        if (base->state == IBV_QPS_ERR)
            fake_verbs_complete(qp, slot, IBV_WC_WR_FLUSH_ERR);
    }
    return 0;
}

static int poll_cq(struct ibv_cq *base, int most, struct ibv_wc *entries)
{
    struct fake_cq *cq = CONTAINER_OF(base, struct fake_cq, cq);
    int count = 0;
    while (count < most && cq->taken != cq->added)
        entries[count++] = cq->entries[cq->taken++ % COUNT_OF(cq->entries)];
    return count;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    return 0;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    static struct ibv_device *list[COUNT_OF(verbs.devices) + 1];
    for (unsigned i = 0; i <= verbs.device_count; i++)
        list[i] = i < verbs.device_count ? &verbs.devices[i].device : NULL;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct fake_verbs_device *fake = CONTAINER_OF(device, struct fake_verbs_device, device);
    if (fake->open_error)
        return fail_with(fake->open_error);
    fake->opens++;
    struct ibv_context *context = make(sizeof *context);
    *context = (struct ibv_context){
        .device = device,
        .ops = {.post_send = post_send, .poll_cq = poll_cq, .post_srq_recv = post_srq_recv},
        .async_fd = eventfd(0, 0)};
    return context;
}

int ibv_close_device(struct ibv_context *context)
{
    close(context->async_fd);
    return unmake(context);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    *device_attr =
        (struct ibv_device_attr){.max_cqe = verbs.cq_size, .max_srq_wr = 4096, .phys_port_cnt = 2};
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port_num,
                   struct _compat_ibv_port_attr *port_attr)
{
    *(struct ibv_port_attr *)port_attr = device_of(context)->ports[port_num].attributes;
    return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                             size_t max_entries, uint32_t flags, size_t entry_size)
{
    size_t count = 0;
    for (unsigned number = 1; number <= 2; number++) {
        struct fake_verbs_port *port = &device_of(context)->ports[number];
        for (unsigned slot = 0; slot < COUNT_OF(port->gids); slot++) {
            if (!port->gids[slot].gid.global.interface_id)
                continue;
            assert_true(count < max_entries);
            entries[count] = port->gids[slot];
            entries[count++].port_num = number;
        }
    }
    return (ssize_t)count;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    *pkey = htobe16(device_of(context)->ports[port_num].pkeys[index]);
    return 0;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    struct fake_verbs_device *device = device_of(context);
    if (!device->event_count)
        return -1;
    *event = device->events[--device->event_count];
    verbs.others++;
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    verbs.others--;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    if (verbs.pd_count == verbs.pd_limit)
        return fail_with(ENOMEM);
    verbs.pd_count++;
    struct ibv_pd *pd = make(sizeof *pd);
    pd->context = context;
    return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    verbs.pd_count--;
    return unmake(pd);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    if (verbs.registration_error)
        return fail_with(verbs.registration_error);
    verbs.registered = (typeof(verbs.registered)){fd, offset, iova, length, access};
    struct ibv_mr *mr = make(sizeof *mr);
    *mr = (struct ibv_mr){.lkey = 0x111, .rkey = 0x222};
    return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned int access)
{
    assert_ptr_equal(addr, iova);
    return ibv_reg_dmabuf_mr(pd, 0, length, iova, -1, (int)access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    return unmake(mr);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *channel = make(sizeof *channel);
    channel->fd = eventfd(0, 0);
    return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    close(channel->fd);
    return unmake(channel);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    assert_true(cqe <= verbs.cq_size);
    struct fake_cq *cq = make(sizeof *cq);
    cq->cq.context = context;
    return &cq->cq;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    return unmake(cq);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    struct ibv_srq *srq = make(sizeof *srq);
    srq->context = pd->context;
    return srq;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
    return unmake(srq);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    if (verbs.qp_count == verbs.qp_limit)
        return fail_with(ENOMEM);
    if (qp_init_attr->cap.max_inline_data > 100)
        return fail_with(EINVAL);
    verbs.qp_count++;
    assert_true(verbs.qps_made < COUNT_OF(verbs.qps));
    struct ibv_qp *qp = &verbs.qps[verbs.qps_made++].qp;
    *qp = (struct ibv_qp){
        .context = pd->context, .send_cq = qp_init_attr->send_cq, .qp_num = 100 + verbs.qps_made};
    return qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    struct fake_verbs_qp *fake = CONTAINER_OF(qp, struct fake_verbs_qp, qp);
    if (attr->qp_state == IBV_QPS_RTR && verbs.connect_error)
        return verbs.connect_error;
    qp->state = attr->qp_state;
    if (qp->state != IBV_QPS_ERR)
        *(qp->state == IBV_QPS_INIT  ? &fake->init
          : qp->state == IBV_QPS_RTR ? &fake->rtr
                                     : &fake->rts) = *attr;
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    verbs.qp_count--;
    return 0;
}
/* NOLINTEND(misc-unused-parameters) */
