/* A context's commands. The command thread. */
#pragma once

#include "tests/nic/fabric/model.h"

struct call {
    struct context *context;
    struct message *message;
    /* A command may keep a descriptor that it was given by putting -1 in its place. */
    struct fds *given, *answer;
    /* What the message's handle names, if the command has one. */
    void *object;
};

/* Carries out any command below CONTEXT_COMMANDS. Returns an errno. */
int firmware_run(struct call *call);

/* The rest need the engines paused. */
/* Frees all that the context has made, and leaves it a bare connection. */
void firmware_close(struct context *context);
/* Kills every open context. */
void firmware_reset(struct nic *nic);

/* objects.c */
void *object_find(const struct context *context, enum kind kind, uint32_t handle);
void object_destroy(struct object *object);
/* Adds what the live queues have counted. */
void objects_count(const struct nic *nic, uint64_t counters[COUNTERS]);
int alloc_pd(struct call *call);
/* This one pauses the engines itself, since an import is slow. */
int reg_mr(struct call *call);
int create_ah(struct call *call);
int create_cq(struct call *call);
int create_srq(struct call *call);
int create_qp(struct call *call);

/* transition.c */
int modify_qp(struct call *call);

/* The pair of codes for a speed, or false if there is none. */
bool speed_codes(uint64_t gbps, uint8_t *width, uint8_t *speed, const char **name);
