/* Two daemons on emulated NICs, and a job whose ranks move one checked message on each of their
 * connections whenever the test asks. The test's process owns all of it. */
#pragma once

#include "tests/integration/gpu_scene.h"
#include "tests/survival/tools.h"

/* Machines for emu_start. */
#define GPU(ordinal, place) "[gpu " #ordinal "]\nswitch = " place "\n"
#define NIC(name, place, more) "[nic " name "]\nswitch = " place "\n" more "\n"
#define SWITCH(name) "[switch " name "]\nsocket = 0\n"

/* Starts `near` and `far`, both with these settings, on the fabric that is running. */
#define START_DAEMONS(...) start_daemons((const char *[]){"log.level=info", ##__VA_ARGS__, NULL})
void start_daemons(const char *const *settings);
void restart(struct ferryd *ferryd);
/* NULL if it lists none of that name. It lasts until the daemon's next report. */
const Ferry__Nic *nic_of(struct ferryd *ferryd, const char *name);
/* The highest epoch among its connections. It is 1 until something has been rebuilt. */
unsigned highest_epoch(struct ferryd *ferryd);

struct traffic_plan {
    /* The NIC that both ranks use; "mlx5_0" if NULL. */
    const char *nic;
    /* 1 if 0. */
    unsigned connections;
    /* 100 KiB if 0. */
    size_t size;
    /* shared_memory if NULL. */
    const struct memory_kind *memory;
    /* NCCL_PROTO, or NULL. */
    const char *protocols;
};

struct traffic;

/* Returns after a first round. */
struct traffic *traffic_start(struct traffic_plan plan);
void traffic_begin_round(struct traffic *traffic);
bool traffic_round_is_over(struct traffic *traffic);
void traffic_await_round(struct traffic *traffic);
void traffic_round(struct traffic *traffic);
/* The ranks take new buffers of this kind at the start of the next round. */
void traffic_use_memory(struct traffic *traffic, const struct memory_kind *memory);
void traffic_finish(struct traffic *traffic);
/* A whole job of one round. */
void traffic_run(struct traffic_plan plan);

/* In a rank that has started: the device of that name, and its properties. */
int device_named(const char *name, struct net_properties_v12 *properties);

/* The first call must come before any fabric starts. */
bool has_libfabric_2(void);
const char *needs_efa_direct(void);
