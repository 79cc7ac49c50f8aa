/* The stand-in libibverbs. Any thread may call anything, as with the real one. */
#pragma once

#include <errno.h>
#include <pthread.h>

#include "common/list.h"
#include "tests/nic/bus/message.h"
#include "tests/nic/bus/queues.h"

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
    struct ibv_cq verbs;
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
    struct ibv_qp verbs;
    struct subject subject;
    struct queue sends, receives;
    unsigned max_inline;
    bool signal_all;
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

/* post.c */
int post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **bad);
int post_receive(struct ibv_qp *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **bad);
int post_shared_receive(struct ibv_srq *verbs, struct ibv_recv_wr *request,
                        struct ibv_recv_wr **bad);

/* port.c */
int port_query(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size);
