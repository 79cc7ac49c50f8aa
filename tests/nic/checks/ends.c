#include "tests/nic/checks/ends.h"

#include <poll.h>
#include <sys/mman.h>

struct end a, b;

struct ibv_context *open_nic(unsigned node, const char *name)
{
    struct ibv_context *context = NULL;
    emu_select(node);
    struct ibv_device **list = ibv_get_device_list(NULL);
    CHECK(list);
    for (struct ibv_device **at = list; *at; at++)
        if (strcmp(ibv_get_device_name(*at), name) == 0)
            context = ibv_open_device(*at);
    ibv_free_device_list(list);
    return context;
}

static void make_qp(struct end *end)
{
    struct ibv_qp_init_attr wanted = {.send_cq = end->cq,
                                      .recv_cq = end->cq,
                                      .srq = end->srq,
                                      .cap = {DEPTH, DEPTH, 2, 2, INLINE_BYTES},
                                      .qp_type = IBV_QPT_RC};
    CHECK(!end->qp || ibv_destroy_qp(end->qp) == 0);
    CHECK(end->qp = ibv_create_qp(end->pd, &wanted));
}

void end_open(struct end *end, unsigned node)
{
    CHECK(end->context = open_nic(node, "mlx5_0"));
    CHECK(end->channel = ibv_create_comp_channel(end->context));
    CHECK(end->pd = ibv_alloc_pd(end->context));
    CHECK(end->cq = ibv_create_cq(end->context, DEPTH + 2, end, end->channel, 0));
    if (end == &b)
        CHECK(end->srq =
                  ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}}));
    if (!end->memory)
        end->memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(end->mr = ibv_reg_mr(end->pd, end->memory, BYTES, ALL_ACCESS));
    make_qp(end);
}

void end_close(struct end *end)
{
    struct end old = *end;
    *end = (struct end){0};
    if (old.memory)
        munmap(old.memory, BYTES);
    if (!old.context)
        return;
    CHECK(!old.qp || !ibv_destroy_qp(old.qp));
    CHECK(!old.srq || !ibv_destroy_srq(old.srq));
    CHECK(!ibv_dereg_mr(old.mr) && !ibv_destroy_cq(old.cq) && !ibv_dealloc_pd(old.pd));
    CHECK(!ibv_destroy_comp_channel(old.channel) && !ibv_close_device(old.context));
}

void end_aim(struct end *end, const struct end *peer)
{
    struct ibv_port_attr port;
    CHECK(ibv_query_port(peer->context, 1, &port) == 0);
    bool roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    end->attr = (struct ibv_qp_attr){
        .port_num = 1,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
        .ah_attr = {.grh = {.sgid_index = roce ? 3 : 0, .hop_limit = 255},
                    .dlid = port.lid,
                    .is_global = roce,
                    .port_num = 1},
        .path_mtu = IBV_MTU_4096,
        .dest_qp_num = peer->qp->qp_num,
        .rq_psn = 0xfffff0,
        .sq_psn = 0xfffff0,
        .max_rd_atomic = 1,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .timeout = 8,
        .retry_cnt = 2,
        .rnr_retry = 7,
    };
    CHECK(ibv_query_gid(peer->context, 1, roce ? 3 : 0, &end->attr.ah_attr.grh.dgid) == 0);
}

int end_move(struct end *end, enum ibv_qp_state to, int mask)
{
    end->attr.qp_state = to;
    return ibv_modify_qp(end->qp, &end->attr, mask);
}

void end_connect(struct end *end)
{
    CHECK(!end_move(end, IBV_QPS_INIT, TO_INIT) && !end_move(end, IBV_QPS_RTR, TO_RTR) &&
          !end_move(end, IBV_QPS_RTS, TO_RTS));
}

void ends_renew(void)
{
    make_qp(&a);
    make_qp(&b);
    end_aim(&a, &b);
    end_aim(&b, &a);
}

void ends_open(const char *machine, const char *options)
{
    emu_start(machine, options);
    end_open(&a, 0);
    end_open(&b, 1);
    end_aim(&a, &b);
    end_aim(&b, &a);
    fill(a.memory, BYTES);
}

void ends_connect(void)
{
    end_connect(&a);
    end_connect(&b);
}

void ends_start(void)
{
    ends_open("ib", NULL);
    ends_connect();
}

int ends_tear_down(void **state)
{
    (void)state;
    end_close(&a);
    end_close(&b);
    emu_stop();
    return 0;
}

struct ibv_send_wr plan(const struct end *from, enum ibv_wr_opcode opcode, uint32_t length)
{
    static struct ibv_sge piece;
    const struct end *to = from == &a ? &b : &a;
    piece = (struct ibv_sge){(uintptr_t)from->memory, length, from->mr->lkey};
    return (struct ibv_send_wr){.sg_list = &piece,
                                .num_sge = 1,
                                .opcode = opcode,
                                .send_flags = IBV_SEND_SIGNALED,
                                .wr.rdma = {(uintptr_t)to->memory, to->mr ? to->mr->rkey : 0}};
}

int post(const struct end *from, struct ibv_send_wr request)
{
    struct ibv_send_wr *bad;
    return ibv_post_send(from->qp, &request, &bad);
}

int post_receive(const struct end *end, uint64_t id, uint32_t length)
{
    struct ibv_sge piece = {(uintptr_t)end->memory, length, end->mr->lkey};
    struct ibv_recv_wr request = {.wr_id = id, .sg_list = &piece, .num_sge = length != 0}, *bad;
    return end->srq ? ibv_post_srq_recv(end->srq, &request, &bad)
                    : ibv_post_recv(end->qp, &request, &bad);
}

struct ibv_wc await_completion(const struct end *end)
{
    struct ibv_wc wc;
    AWAIT(ibv_poll_cq(end->cq, 1, &wc) == 1);
    return wc;
}

enum ibv_wc_status carry_out(const struct end *from, struct ibv_send_wr request)
{
    CHECK(post(from, request) == 0);
    return await_completion(from).status;
}

enum ibv_wc_status write_some(uint32_t length)
{
    return carry_out(&a, plan(&a, IBV_WR_RDMA_WRITE, length));
}

bool is_readable(int fd)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) == 1;
}

struct ibv_async_event await_event(const struct end *end, enum ibv_event_type type)
{
    struct ibv_async_event event;
    do {
        AWAIT(is_readable(end->context->async_fd));
        CHECK(ibv_get_async_event(end->context, &event) == 0);
        ibv_ack_async_event(&event);
    } while (event.event_type != type);
    return event;
}

void expect_violation(const char *words)
{
    const char *violations = emu_take_violations();
    CHECK_SAYS(violations, words);
}

void fill(uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = i % 251 + 1;
}
