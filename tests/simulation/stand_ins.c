/* The parts of the daemon that reach for a GPU, a job's pages, /proc or the log, and its cut of
 * staged messages. A simulated GPU's addresses are plain pointers. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/base/log.h"
#include "daemon/engine/core/flow.h"
#include "daemon/memory/copier.h"
#include "daemon/memory/gpu_import.h"
#include "daemon/memory/guard.h"
#include "daemon/node/identity.h"
#include "tests/simulation/process.h"
#include "tests/simulation/stream.h"

struct pending_copy {
    struct task task;
    struct gpu_copy *copy;
};

REPLACES(copier_submit);
REPLACES(flow_grant_length);
REPLACES(gpu_open);
REPLACES(gpu_enter);
REPLACES(gpu_pin);
REPLACES(gpu_unpin);
REPLACES(gpu_mapping_open);
REPLACES(gpu_mapping_close);
REPLACES(guarded_read);
REPLACES(guarded_write);
REPLACES(identity_read);
REPLACES(log_write);
REPLACES(region_import);

static void run_copy(struct task *task)
{
    struct gpu_copy *copy = CONTAINER_OF(task, struct pending_copy, task)->copy;
    if (copy->to_gpu)
        streams_write((void *)copy->gpu_address, copy->host, copy->size);
    else
        streams_read(copy->host, (void *)copy->gpu_address, copy->size);
    world.tally.bytes_from_gpus += copy->to_gpu ? 0 : copy->size;
    copy->result = CUDA_OK;
    mailbox_post(copy->reply_to, &copy->message, copy->finished);
}

void __wrap_copier_submit(struct copier *copier, struct gpu_copy *copy)
{
    (void)copier;
    process_may_be_interrupted();
    struct pending_copy *pending = WORLD_NEW(struct pending_copy);
    pending->copy = copy;
    task_init(&pending->task, running->process, run_copy);
    timer_set(&pending->task.timer, world.now + pick_scale(5 * MICROSECOND, MILLISECOND));
}

uint32_t __wrap_flow_grant_length(const struct flow *flow, uint32_t size, uint32_t offset)
{
    uint32_t length = __real_flow_grant_length(flow, size, offset);
    for (unsigned i = 0; i < machine_count; i++) {
        uint32_t longest = machines[i]->longest_grant;
        if (longest && longest < length && machines[i]->node &&
            machines[i]->node->engine == flow->worker->engine)
            return longest;
    }
    return length;
}

struct gpu *__wrap_gpu_open(const uint8_t *uuid, size_t uuid_size, struct error *why)
{
    static struct gpu only;
    (void)uuid, (void)uuid_size, (void)why;
    return &only;
}

void __wrap_gpu_enter(const struct gpu *gpu)
{
    (void)gpu;
}

bool __wrap_gpu_pin(struct gpu *gpu, void *memory, size_t size, struct error *why)
{
    (void)gpu, (void)memory, (void)size, (void)why;
    return true;
}

void __wrap_gpu_unpin(struct gpu *gpu, void *memory)
{
    (void)gpu, (void)memory;
}

/* On the heap, so that one left open counts as a leak. */
struct gpu_mapping *__wrap_gpu_mapping_open(struct gpu *gpu, struct map *imports,
                                            const Ferry__Region *request, const int *fds,
                                            unsigned fd_count, uint64_t *address, struct error *why)
{
    (void)gpu, (void)imports, (void)fds, (void)fd_count, (void)why;
    *address = request->address;
    return alloc_zeroed(1, 1);
}

void __wrap_gpu_mapping_close(struct gpu_mapping *mapping, struct map *imports)
{
    (void)imports;
    free(mapping);
}

bool __wrap_guarded_read(void *to, const void *client, size_t size)
{
    process_may_be_interrupted();
    streams_read(to, client, size);
    return true;
}

bool __wrap_guarded_write(void *client, const void *from, size_t size)
{
    streams_write(client, from, size);
    process_may_be_interrupted();
    return true;
}

/* A job's own pages are where the job has them. */
bool __wrap_region_import(struct region *region, struct memory_owner *owner,
                          const Ferry__Region *request, const int *fds, unsigned fd_count,
                          struct error *why)
{
    if (region->mechanism != MECHANISM_HOST_MAPPED)
        return __real_region_import(region, owner, request, fds, fd_count, why);
    region->memory.address = region->host = (uint8_t *)request->address;
    return true;
}

void __wrap_identity_read(struct identity *identity, pid_t pid, uid_t uid)
{
    (void)uid;
    snprintf(identity->process, sizeof identity->process, "rank%d", pid);
}

__attribute__((format(printf, 3, 4))) void
__wrap_log_write(int syslog_level, const struct log_fields *fields, const char *format, ...)
{
    (void)syslog_level;
    if (fields && fields->event) {
        world.tally.failovers += strcmp(fields->event, "failover") == 0;
        world.tally.failbacks += strcmp(fields->event, "failback") == 0;
    }
    if (!world.tracing)
        return;
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    trace("%s logs: %s", running ? running->process->name : "a daemon", line);
}
