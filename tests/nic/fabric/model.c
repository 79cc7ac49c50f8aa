#include "tests/nic/fabric/model.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    VIOLATIONS_SHOWN = 20
};

struct fabric fabric;

const char *const command_names[FIRMWARE_COMMANDS] = {
    "open_device",   "query_device", "query_port", "alloc_pd",   "dealloc_pd", "reg_mr",
    "reg_dmabuf_mr", "dereg_mr",     "create_cq",  "destroy_cq", "create_srq", "modify_srq",
    "query_srq",     "destroy_srq",  "create_qp",  "modify_qp",  "query_qp",   "destroy_qp",
    "query_ece",     "set_ece",      "create_ah",  "destroy_ah",
};

static pthread_mutex_t violations_lock = PTHREAD_MUTEX_INITIALIZER;
static char violations[VIOLATIONS_SHOWN * 512];
static unsigned violation_count;

void raise_event(const struct context *context, enum ibv_event_type type, uint32_t subject)
{
    struct event_record record = {type, subject};
    /* The pipe is full only if the program never reads it. */
    if (write(context->event_pipe, &record, sizeof record) < 0)
        return;
}

void raise_everywhere(const struct nic *nic, enum ibv_event_type type, uint32_t subject)
{
    LIST_EACH (struct context, context, &nic->contexts, in_nic)
        if (!context->dead)
            raise_event(context, type, subject);
}

int violation(const struct context *context, int error, const char *format, ...)
{
    char text[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    count(context->nic, VIOLATIONS, 1);
    pthread_mutex_lock(&violations_lock);
    if (violation_count++ < VIOLATIONS_SHOWN) {
        char *line = violations + strlen(violations);
        sprintf(line, "%u/%s, pid %d: %s\n", context->nic->node, context->nic->name, context->pid,
                text);
        fprintf(stderr, "emulated NIC: violation on %s", line);
    }
    pthread_mutex_unlock(&violations_lock);
    return error;
}

char *take_violations(void)
{
    pthread_mutex_lock(&violations_lock);
    char *lines = strdup(violations);
    *violations = '\0';
    violation_count = 0;
    pthread_mutex_unlock(&violations_lock);
    return lines;
}

bool target_has_port(const char *target, const struct port *port)
{
    char name[64];
    snprintf(name, sizeof name, strchr(target, ':') ? "%u/%s:%u" : "%u/%s", port->nic->node,
             port->nic->name, port->number);
    return fnmatch(target, name, FNM_EXTMATCH) == 0;
}

bool target_has_nic(const char *target, const struct nic *nic)
{
    for (unsigned i = 0; i < nic->port_count; i++)
        if (target_has_port(target, &nic->ports[i]))
            return true;
    return false;
}

void *share_memory(size_t size, struct fds *fds)
{
    int fd = memfd_create("emulated-nic", MFD_CLOEXEC);
    void *memory = fd < 0 || ftruncate(fd, (off_t)size) != 0
                       ? MAP_FAILED
                       : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) {
        perror("emulated NIC: cannot make a queue");
        abort();
    }
    fds->fds[fds->count++] = fd;
    return memory;
}
