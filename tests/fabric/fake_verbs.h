/* Stands in for libibverbs: its functions take the place of the library's. It moves no data. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

struct fake_verbs_port {
    struct ibv_port_attr attributes;
    /* By slot; a zero GID is a hole. */
    struct ibv_gid_entry gids[8];
    uint16_t pkeys[4];
};

struct fake_verbs_device {
    struct ibv_device device;
    /* From 1. */
    struct fake_verbs_port ports[3];
    int open_error;
    unsigned opens;
    struct ibv_async_event events[4];
    unsigned event_count;
};

struct fake_verbs_qp {
    struct ibv_qp qp;
    /* As given for each state. */
    struct ibv_qp_attr init, rtr, rts;
    struct ibv_send_wr sent[64];
    struct ibv_sge pieces[64];
    unsigned sent_count, doorbells;
};

struct fake_verbs {
    struct fake_verbs_device devices[4];
    unsigned device_count;
    /* In order of creation. */
    struct fake_verbs_qp qps[300];
    unsigned qps_made;

    int cq_size;
    unsigned qp_limit, pd_limit;
    int registration_error, connect_error;
    struct {
        int fd;
        uint64_t offset, iova;
        size_t length;
        unsigned access;
    } registered;

    /* Open objects. */
    unsigned qp_count, pd_count, others;
};

extern struct fake_verbs verbs;

void fake_verbs_reset(void);
/* Adds an active port to the library and to the fake sysfs, with a GID in slot 3. `address` is an
 * IP address for RoCE, or NULL for InfiniBand. */
struct fake_verbs_port *fake_verbs_add(const char *device, unsigned port, const char *address);
void fake_verbs_set_gid(struct fake_verbs_port *port, unsigned slot, const char *address);
void fake_verbs_event(unsigned device, enum ibv_event_type type, int port);
/* Completes a request. As with a real NIC, a failure leaves the other fields as nonsense. */
void fake_verbs_complete(struct fake_verbs_qp *qp, unsigned request, enum ibv_wc_status status);
