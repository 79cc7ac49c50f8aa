#include "daemon/memory/guard.h"

#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/base/alloc.h"
#include "daemon/memory/maps.h"
#include "proto/ordered_copy.h"

static _Thread_local sigjmp_buf *volatile escape;

/* Where pages have been replaced. If it fills up, a job is only not told. */
static void *_Atomic losses[64];

static bool find_own_mapping(const void *address, struct mapping *mapping)
{
    struct maps maps;
    if (!maps_open(&maps, getpid()))
        return false;
    bool found = maps_next(&maps, (uintptr_t)address, mapping);
    maps_close(&maps);
    return found && mapping->start <= (uintptr_t)address;
}

/* A library's own copy cannot be abandoned, so it is given pages of ours to go on with. The fault
 * comes from that copy and not from within malloc or stdio, which are thus safe to call. */
static bool replace_pages(void *address)
{
    struct mapping mapping;
    if (!find_own_mapping(address, &mapping))
        return false;
    /* Another thread may have just done it. */
    if (!mapping.shared || mapping.device != maps_shared_memory_device())
        return !mapping.inode;
    if (mmap((void *)mapping.start, mapping.end - mapping.start, PROT_READ | PROT_WRITE,
             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED)
        return false;
    for (size_t i = 0; i < COUNT_OF(losses); i++)
        if (atomic_compare_exchange_strong(&losses[i], &(void *){NULL}, address))
            break;
    return true;
}

static void on_bus_error(int number, siginfo_t *fault, void *context)
{
    (void)context;
    if (escape)
        siglongjmp(*escape, 1);
    int error = errno;
    if (fault->si_code != BUS_ADRERR || !replace_pages(fault->si_addr)) {
        signal(number, SIG_DFL);
        raise(number);
    }
    errno = error;
}

void guard_install(void)
{
    /* SA_NODEFER leaves the mask alone, so that a copy needs no system call to save it. */
    struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_NODEFER | SA_SIGINFO};
    sigaction(SIGBUS, &action, NULL);
}

void *guard_take_loss(void)
{
    for (size_t i = 0; i < COUNT_OF(losses); i++) {
        struct mapping mapping;
        void *address = losses[i] ? atomic_exchange(&losses[i], NULL) : NULL;
        /* Its region may have gone since, and another job's may lie there now. */
        if (address && find_own_mapping(address, &mapping) && !mapping.inode)
            return address;
    }
    return NULL;
}

static bool guarded(void (*copy)(void *, const void *, size_t), void *to, const void *from,
                    size_t size)
{
    sigjmp_buf here;
    if (sigsetjmp(here, 0)) {
        escape = NULL;
        return false;
    }
    escape = &here;
    atomic_signal_fence(memory_order_seq_cst);
    copy(to, from, size);
    atomic_signal_fence(memory_order_seq_cst);
    escape = NULL;
    return true;
}

static void plain_copy(void *to, const void *from, size_t size)
{
    memcpy(to, from, size);
}

bool guarded_read(void *to, const void *client, size_t size)
{
    return guarded(plain_copy, to, client, size);
}

bool guarded_write(void *client, const void *from, size_t size)
{
    return guarded(ordered_copy, client, from, size);
}
