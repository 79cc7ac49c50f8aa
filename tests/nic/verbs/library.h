/* The stand-in libibverbs. Any thread may call anything, as with the real one. */
#pragma once

#include <errno.h>
#include <pthread.h>

#include "common/list.h"
#include "tests/nic/bus/efa.h"
#include "tests/nic/bus/message.h"
#include "tests/nic/bus/queues.h"
#include "tests/nic/verbs/private.h"

/* Kept for good, since a context outlives the device list. */
struct device {
    struct ibv_device verbs;
    /* Providers' own libraries read their tables just past it. */
    char zeroes[256];
    struct list in_all;
    struct device_entry entry;
    unsigned node;
};

struct context {
    struct doorbells *doorbells;
    struct alarm *alarm;
    unsigned port_count;
    pthread_mutex_t command_lock;
    /* Guards every subject. */
    pthread_mutex_t event_lock;
    pthread_cond_t acknowledged;
    struct list cqs, others;
    struct verbs_context verbs;
};

/* An object that events can name. */
struct subject {
    struct list in_context;
    uint32_t handle;
    void *object;
    int unacknowledged;
};

struct cq {
    union {
        struct ibv_cq verbs;
        struct ibv_cq_ex extended;
    };
    /* EFA's: its own calls, and the completion that is being read. */
    struct emulated_efa_cq efa;
    struct completion current;
    struct subject subject;
    pthread_mutex_t lock;
    struct completion_queue *shared;
};

struct queue {
    pthread_mutex_t lock;
    struct work_queue *shared;
    unsigned max_pieces;
    /* Slots come free when completions are polled, not when the NIC is done. */
    _Atomic uint64_t retired;
};

struct srq {
    struct ibv_srq verbs;
    struct subject subject;
    struct queue receives;
};

struct qp {
    union {
        struct ibv_qp verbs;
        struct ibv_qp_ex extended;
    };
    /* EFA's: what it may post; and the requests since ibv_wr_start, with their first error. */
    uint64_t operations;
    unsigned batched;
    int batch_error;
    struct subject subject;
    struct queue sends, receives;
    unsigned max_inline;
    bool signal_all;
};

struct ah {
    struct ibv_ah verbs;
    uint32_t number;
};

struct channel {
    struct ibv_comp_channel verbs;
    /* Each completion queue gives the NIC a copy. */
    int write_end;
};

static inline struct context *context_of(struct ibv_context *verbs)
{
    return CONTAINER_OF(verbs, struct context, verbs.context);
}

/* 0 unless it is an EFA. */
static inline uint32_t capabilities_of(const struct ibv_context *context)
{
    return efa_capabilities(((const struct device *)context->device)->entry.efa_part);
}

static inline void *fail_with(int error)
{
    errno = error;
    return NULL;
}

/* command.c. They return an errno, and set errno to it too. */
int command_with(struct ibv_context *context, struct message *message, const struct fds *given,
                 struct fds *taken);
int command(struct ibv_context *context, struct message *message);
int command_on(struct ibv_context *context, enum command which, uint32_t handle);
__attribute__((format(printf, 3, 4))) int violation(struct ibv_context *context, int error,
                                                    const char *format, ...);
void command_wait(uint64_t nanoseconds);
/* Maps all of a file that came with an answer. NULL if it did not come. */
void *map_shared(const struct fds *taken, unsigned index);

/* events.c */
void subject_add(struct ibv_context *context, struct list *list, struct subject *subject,
                 uint32_t handle, void *object);
/* Waits until its events have been acknowledged. Those that are still unread are dropped. */
void subject_remove(struct ibv_context *context, struct subject *subject);

/* cq.c */
int cq_poll(struct ibv_cq *verbs, int capacity, struct ibv_wc *out);
int cq_arm(struct ibv_cq *verbs, int solicited_only);
void cq_discard(struct ibv_cq *verbs, struct qp *qp);
void cq_free_slots(const struct completion *entry);

/* qp.c */
struct qp *qp_create(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted, bool unsolicited);

/* post.c */
/* With the queue's lock: hands the NIC what has been written up to `position`. */
void post_publish(struct qp *qp, uint64_t position);
void post_set_pieces(struct work_request *entry, const struct ibv_sge *pieces, int count);
int post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **bad);
int post_receive(struct ibv_qp *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **bad);
int post_shared_receive(struct ibv_srq *verbs, struct ibv_recv_wr *request,
                        struct ibv_recv_wr **bad);

/* port.c */
int port_query(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size);
