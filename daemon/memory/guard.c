#include "daemon/memory/guard.h"

#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>

#include "proto/ordered_copy.h"

static _Thread_local sigjmp_buf *volatile escape;

static void on_bus_error(int number)
{
    if (escape)
        siglongjmp(*escape, 1);
    signal(number, SIG_DFL);
    raise(number);
}

void guard_install(void)
{
    /* SA_NODEFER leaves the mask alone, so that a copy needs no system call to save it. */
    struct sigaction action = {.sa_handler = on_bus_error, .sa_flags = SA_NODEFER};
    sigaction(SIGBUS, &action, NULL);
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
