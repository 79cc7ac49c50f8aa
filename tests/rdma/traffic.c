#include "tests/rdma/traffic.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    CONNECTIONS_MAX = 256
};

/* In memory that the ranks share. */
struct traffic {
    struct traffic_plan plan;
    struct pair ranks;
    atomic_uint begun, done[2];
    atomic_bool over;
};

/* What a new rank is for. */
static struct traffic *own;

void start_daemons(const char *const *settings)
{
    near = ferryd_new(NEAR, settings);
    far = ferryd_new(FAR, settings);
    ferryd_spawn(far);
    ferryd_start(near);
    ferryd_start(far);
}

void restart(struct ferryd *ferryd)
{
    ferryd_kill(ferryd);
    ferryd_start(ferryd);
}

const Ferry__Nic *nic_of(struct ferryd *ferryd, const char *name)
{
    const Ferry__Report *report = ferryd_report(ferryd);
    for (size_t i = 0; i < report->n_nics; i++)
        if (strcmp(report->nics[i]->name, name) == 0)
            return report->nics[i];
    return NULL;
}

unsigned highest_epoch(struct ferryd *ferryd)
{
    const Ferry__Report *report = ferryd_report(ferryd);
    unsigned highest = 0;
    for (size_t i = 0; i < report->n_connections; i++)
        highest = report->connections[i]->epoch > highest ? report->connections[i]->epoch : highest;
    return highest;
}

int device_named(const char *name, struct net_properties_v12 *properties)
{
    for (int device = 0;; device++) {
        OK(plugin_properties(&job, device, properties));
        size_t length = strcspn(properties->name, "-");
        if (length == strlen(name) && strncmp(properties->name, name, length) == 0)
            return device;
    }
}

static void move_messages(enum side side, void **comms, const struct buffer *buffer, unsigned round)
{
    void *requests[CONNECTIONS_MAX];
    const struct traffic_plan *plan = &own->plan;
    for (unsigned i = 0; i < plan->connections; i++) {
        struct buffer part = buffer_part(buffer, i * plan->size, plan->size);
        if (side == NEAR)
            buffer_fill(&part, round * CONNECTIONS_MAX + i);
        requests[i] = side == NEAR ? job_send(comms[i], &part, 0) : job_receive(comms[i], &part, 0);
    }
    for (unsigned i = 0; i < plan->connections; i++) {
        struct buffer part = buffer_part(buffer, i * plan->size, plan->size);
        AWAIT((usleep(100), job_is_done(requests[i])));
        buffer_check(&part, round * CONNECTIONS_MAX + i);
    }
}

static void run_rank(void)
{
    const struct traffic_plan *plan = &own->plan;
    enum side side = own_ferryd()->side;
    const struct memory_kind *memory = NULL;
    struct net_properties_v12 properties;
    struct buffer buffer = {0};
    void *comms[CONNECTIONS_MAX] = {0};
    if (plan->protocols)
        setenv("NCCL_PROTO", plan->protocols, 1);
    job_start();
    int device = device_named(plan->nic, &properties);
    for (unsigned i = 0; i < plan->connections; i++)
        comms[i] = side == NEAR ? job_connect(device) : job_accept(device);
    while (!own->over) {
        if (own->done[side] == own->begun) {
            usleep(1000);
            continue;
        }
        if (memory != plan->memory) {
            if (memory)
                buffer_free(&buffer);
            buffer = buffer_new(comms[0], memory = plan->memory, plan->connections * plan->size);
            partner_meet();
        }
        move_messages(side, comms, &buffer, own->done[side]);
        own->done[side]++;
    }
    buffer_free(&buffer);
    for (unsigned i = 0; i < plan->connections; i++)
        OK(side == NEAR ? job.net.close_send(comms[i]) : job.net.close_recv(comms[i]));
}

struct traffic *traffic_start(struct traffic_plan plan)
{
    own = mmap(NULL, sizeof *own, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(own != MAP_FAILED && plan.connections <= CONNECTIONS_MAX);
    own->plan =
        (struct traffic_plan){plan.nic ?: "mlx5_0", plan.connections ?: 1, plan.size ?: 100 * KIB,
                              plan.memory ?: &shared_memory, plan.protocols};
    own->ranks = pair_start(near, run_rank, far, run_rank);
    traffic_round(own);
    return own;
}

void traffic_begin_round(struct traffic *traffic)
{
    traffic->begun++;
}

bool traffic_round_is_over(struct traffic *traffic)
{
    int status;
    if (child_has_ended(&traffic->ranks.sender->pid, &status) ||
        child_has_ended(&traffic->ranks.receiver->pid, &status))
        FAIL("a rank ended with status %d", status);
    return traffic->done[NEAR] == traffic->begun && traffic->done[FAR] == traffic->begun;
}

void traffic_await_round(struct traffic *traffic)
{
    AWAIT((usleep(1000), traffic_round_is_over(traffic)));
}

void traffic_round(struct traffic *traffic)
{
    traffic_begin_round(traffic);
    traffic_await_round(traffic);
}

void traffic_use_memory(struct traffic *traffic, const struct memory_kind *memory)
{
    traffic->plan.memory = memory;
}

void traffic_finish(struct traffic *traffic)
{
    traffic->over = true;
    pair_finish(traffic->ranks);
    munmap(traffic, sizeof *traffic);
}

void traffic_run(struct traffic_plan plan)
{
    traffic_finish(traffic_start(plan));
}

static bool loads_libfabric_2(void)
{
    void *library = dlopen("libfabric.so.1", RTLD_LAZY);
    uint32_t (*version)(void) = library ? dlsym(library, "fi_version") : NULL;
    return version && version() >> 16 >= 2;
}

bool has_libfabric_2(void)
{
    static int answer = -1;
    if (answer < 0)
        answer = would_succeed(loads_libfabric_2);
    return answer;
}

const char *needs_efa_direct(void)
{
    return has_libfabric_2() ? needs_own_fabric() : "needs libfabric 2";
}
