#include "client/bench/cpu_time.h"

#include <limits.h>
#include <string.h>

#include "client/bench/parse.h"
#include "client/bench/watchdog.h"

void cpu_watch_add(struct cpu_watch *watch, const char *pid)
{
    if (watch->count == CPU_WATCHED_MAX)
        usage_error("--watch can be given at most %d times", CPU_WATCHED_MAX);
    pid_t process = (pid_t)parse_number("--watch", pid, 1, INT_MAX);
    int error = clock_getcpuclockid(process, &watch->clocks[watch->count++]);
    if (error)
        fail("cannot watch process %s: %s", pid, strerror(error));
}

struct cpu_time cpu_now(const struct cpu_watch *watch)
{
    struct cpu_time now = {.own = clock_read(CLOCK_PROCESS_CPUTIME_ID)};
    for (unsigned i = 0; i < watch->count; i++) {
        uint64_t used = clock_read(watch->clocks[i]);
        if (used == NEVER)
            fail("a process given to --watch has ended");
        now.watched += used;
    }
    return now;
}

struct cpu_time cpu_since(const struct cpu_watch *watch, struct cpu_time start)
{
    struct cpu_time now = cpu_now(watch);
    return (struct cpu_time){now.own - start.own, now.watched - start.watched};
}

void json_put_cost(json_object *object, uint64_t elapsed_ns, struct cpu_time cpu)
{
    json_put_real(object, "seconds", (double)elapsed_ns / SECOND);
    json_put_real(object, "cpu_seconds", (double)cpu.own / SECOND);
    json_put_real(object, "watched_cpu_seconds", (double)cpu.watched / SECOND);
}
