/* Asynchronous events and completion channels. Both are pipes that the NIC writes. */
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>

#include "tests/nic/verbs/library.h"

enum {
    /* The real library waits for ever. */
    ACKNOWLEDGEMENT_SECONDS = 3
};

void subject_add(struct ibv_context *context, struct list *list, struct subject *subject,
                 uint32_t handle, void *object)
{
    *subject = (struct subject){.handle = handle, .object = object};
    pthread_mutex_lock(&context_of(context)->event_lock);
    list_append(list, &subject->in_context);
    pthread_mutex_unlock(&context_of(context)->event_lock);
}

void subject_remove(struct ibv_context *context, struct subject *subject)
{
    struct context *own = context_of(context);
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += ACKNOWLEDGEMENT_SECONDS;
    pthread_mutex_lock(&own->event_lock);
    list_remove(&subject->in_context);
    while (subject->unacknowledged > 0 &&
           pthread_cond_timedwait(&own->acknowledged, &own->event_lock, &until) == 0)
        continue;
    int left = subject->unacknowledged;
    pthread_mutex_unlock(&own->event_lock);
    if (left)
        violation(context, 0, "destroying would hang: %d events are unacknowledged", left);
}

/* The object that an event names, or NULL if it has been destroyed since. */
static void *take_event(struct context *context, struct list *list, uint32_t handle)
{
    void *object = NULL;
    pthread_mutex_lock(&context->event_lock);
    LIST_EACH (struct subject, subject, list, in_context) {
        if (subject->handle == handle) {
            subject->unacknowledged++;
            object = subject->object;
            break;
        }
    }
    pthread_mutex_unlock(&context->event_lock);
    return object;
}

static void acknowledge(struct ibv_context *context, struct subject *subject, unsigned count)
{
    struct context *own = context_of(context);
    pthread_mutex_lock(&own->event_lock);
    subject->unacknowledged -= (int)count;
    pthread_cond_broadcast(&own->acknowledged);
    pthread_mutex_unlock(&own->event_lock);
}

static bool read_record(int fd, struct event_record *record)
{
    ssize_t length = read(fd, record, sizeof *record);
    if (length == 0)
        errno = EIO;
    return length == sizeof *record;
}

enum about {
    ABOUT_PORT,
    ABOUT_CQ,
    ABOUT_SRQ,
    ABOUT_QP,
};

static enum about event_is(enum ibv_event_type type)
{
    switch (type) {
    case IBV_EVENT_CQ_ERR:
        return ABOUT_CQ;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return ABOUT_SRQ;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return ABOUT_QP;
    default:
        return ABOUT_PORT;
    }
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    struct context *own = context_of(context);
    for (struct event_record record; read_record(context->async_fd, &record);) {
        enum about about = event_is(record.type);
        *event = (struct ibv_async_event){.event_type = record.type};
        if (about == ABOUT_PORT) {
            event->element.port_num = (int)record.subject;
            return 0;
        }
        /* The union's pointers are all alike. */
        event->element.qp =
            take_event(own, about == ABOUT_CQ ? &own->cqs : &own->others, record.subject);
        if (event->element.qp)
            return 0;
    }
    return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    enum about about = event_is(event->event_type);
    if (about == ABOUT_CQ)
        ibv_ack_cq_events(event->element.cq, 1);
    else if (about == ABOUT_SRQ)
        acknowledge(event->element.srq->context, &((struct srq *)event->element.srq)->subject, 1);
    else if (about == ABOUT_QP)
        acknowledge(event->element.qp->context, &((struct qp *)event->element.qp)->subject, 1);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    int ends[2];
    struct channel *channel = malloc(sizeof *channel);
    if (!channel || pipe2(ends, O_CLOEXEC) != 0) {
        free(channel);
        return NULL;
    }
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    *channel = (struct channel){{.context = context, .fd = ends[0]}, ends[1]};
    return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    if (__atomic_load_n(&channel->refcnt, __ATOMIC_SEQ_CST))
        return violation(channel->context, EBUSY, "destroy_comp_channel: it is in use");
    close(channel->fd);
    close(((struct channel *)channel)->write_end);
    free(channel);
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    struct context *own = context_of(channel->context);
    for (struct event_record record; read_record(channel->fd, &record);) {
        struct ibv_cq *found = take_event(own, &own->cqs, record.subject);
        if (found) {
            *cq = found;
            *cq_context = found->cq_context;
            return 0;
        }
    }
    return -1;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents)
{
    acknowledge(cq->context, &((struct cq *)cq)->subject, nevents);
}
