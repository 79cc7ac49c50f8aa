#include "tests/simulation/process.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/list.h"

enum {
    /* Files that a daemon inspects are the kernel's. The others are only numbers, from here on. */
    FIRST_MADE_UP_FD = 1024,
    FILES_MAX = 4096,
    PAGE = 64 << 10,
    PAGES_BYTES = 1 << 30,
};

struct file {
    struct process *owner;
    bool readable;
    struct task *waiter;
    /* The memory behind a memfd; the doorbell of which this is a copy; the epoll set that watches
     * it.
     */
    char *memory;
    int doorbell, watcher;
};

struct task *running;

static struct file files[FILES_MAX];
static int next_fd = FIRST_MADE_UP_FD;
static char *pages;
static size_t pages_used;
static int kernel_eventfd, kernel_memfd;
static long allocations, mappings;
static bool any_killed;
static jmp_buf point_of_death;

REPLACES(eventfd);
REPLACES(eventfd_read);
REPLACES(eventfd_write);
REPLACES(epoll_create1);
REPLACES(epoll_ctl);
REPLACES(close);
REPLACES(mmap64);
REPLACES(munmap);
REPLACES(madvise);
REPLACES(malloc);
REPLACES(calloc);
REPLACES(aligned_alloc);
REPLACES(reallocarray);
REPLACES(free);

static void run_task(struct timer *timer)
{
    struct task *task = CONTAINER_OF(timer, struct task, timer);
    struct process *process = task->process;
    if (process->dead)
        return;
    if (world.now < process->frozen_until) {
        timer_set(timer, process->frozen_until + pick(0, 50 * MICROSECOND));
        return;
    }
    running = task;
    if (_setjmp(point_of_death)) {
        world.tally.crashes_in_calls++;
        process_kill(running->process);
    } else {
        task->run(task);
    }
    process = running->process;
    running = NULL;
    process->after_step(process);
}

void task_init(struct task *task, struct process *process, void (*run)(struct task *task))
{
    *task = (struct task){.timer.fire = run_task, .process = process, .run = run};
}

void task_wake(struct task *task)
{
    if (task->timer.place && task->timer.at < world.now + 20 * MICROSECOND)
        return;
    uint64_t longest = one_in(100) ? MILLISECOND : 16 * MICROSECOND;
    timer_set(&task->timer, world.now + pick_scale(MICROSECOND, longest));
}

void process_may_be_interrupted(void)
{
    struct task *task = running;
    if (!task)
        return;
    if (task->process->calls_to_live && --task->process->calls_to_live == 0)
        _longjmp(point_of_death, 1);
    if (one_in(16)) {
        running = NULL;
        task->process->interrupt(task->process);
        running = task;
    }
}

void process_kill(struct process *process)
{
    trace("%s is killed", process->name);
    process->dead = any_killed = true;
    world.tally.crashes++;
    for (int fd = 0; fd < next_fd; fd++)
        if (files[fd].owner == process)
            __wrap_close(fd);
    process->killed(process);
}

int file_new_event(void)
{
    require(next_fd < FILES_MAX, "the simulation is out of files");
    files[next_fd] = (struct file){.owner = running ? running->process : NULL};
    return next_fd++;
}

int file_new_memory(void *memory)
{
    int fd = file_new_event();
    files[fd].memory = memory;
    return fd;
}

char *file_memory(int fd)
{
    return files[fd].memory;
}

void file_signal(int fd)
{
    struct file *file = &files[files[fd].watcher ? files[fd].watcher : fd];
    file->readable = true;
    if (file->waiter)
        task_wake(file->waiter);
}

bool file_take_signal(int fd)
{
    bool was_readable = files[fd].readable;
    files[fd].readable = false;
    return was_readable;
}

void file_wait(int fd, struct task *task)
{
    files[fd].waiter = task;
    if (task && files[fd].readable)
        task_wake(task);
}

static int receive(int original, struct file file)
{
    int fd = dup(original);
    require(fd >= 0 && fd < FIRST_MADE_UP_FD, "the simulation is out of files");
    files[fd] = file;
    return fd;
}

int file_receive_bell(struct process *process, int doorbell)
{
    return receive(kernel_eventfd, (struct file){.owner = process, .doorbell = doorbell});
}

int file_receive_memory(struct process *process, void *memory)
{
    return receive(kernel_memfd, (struct file){.owner = process, .memory = memory});
}

void *pages_take(size_t size)
{
    require(size <= PAGES_BYTES - pages_used, "the simulation is out of pages");
    char *taken = pages + pages_used;
    pages_used += (size + PAGE - 1) / PAGE * PAGE;
    return taken;
}

void processes_begin(void)
{
    if (!pages) {
        pages = mmap(NULL, PAGES_BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        kernel_eventfd = __real_eventfd(0, 0);
        kernel_memfd = memfd_create("ferry-sim", MFD_ALLOW_SEALING);
        require(pages != MAP_FAILED && kernel_eventfd >= 0 &&
                    ftruncate(kernel_memfd, PAGES_BYTES) == 0 &&
                    fcntl(kernel_memfd, F_ADD_SEALS, F_SEAL_SHRINK) == 0,
                "the simulation cannot get memory");
    }
    next_fd = FIRST_MADE_UP_FD;
    pages_used = 0;
    allocations = mappings = 0;
    any_killed = false;
}

void processes_check_end(void)
{
    for (int fd = 0; fd < next_fd; fd++)
        require(!files[fd].owner, "%s has leaked a file", files[fd].owner->name);
    require(any_killed || (!allocations && !mappings),
            "%ld allocations and %ld mappings are leaked", allocations, mappings);
}

int __wrap_eventfd(unsigned count, int flags)
{
    (void)count, (void)flags;
    return file_new_event();
}

int __wrap_eventfd_read(int fd, eventfd_t *value)
{
    *value = file_take_signal(fd);
    return *value ? 0 : -1;
}

int __wrap_eventfd_write(int fd, eventfd_t value)
{
    (void)value;
    process_may_be_interrupted();
    file_signal(fd);
    return 0;
}

int __wrap_epoll_create1(int flags)
{
    (void)flags;
    return file_new_event();
}

int __wrap_epoll_ctl(int set, int operation, int fd, struct epoll_event *event)
{
    (void)event;
    files[files[fd].doorbell].watcher = operation == EPOLL_CTL_ADD ? set : 0;
    return 0;
}

int __wrap_close(int fd)
{
    if (fd >= 0 && fd < FILES_MAX)
        files[fd] = (struct file){0};
    return fd < FIRST_MADE_UP_FD ? __real_close(fd) : 0;
}

/* A daemon shares a job's addresses, which spares each seed its page faults. */
void *__wrap_mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset)
{
    if (!running)
        return __real_mmap64(address, size, protection, flags, fd, offset);
    mappings++;
    return fd < 0 ? pages_take(size) : files[fd].memory + offset;
}

int __wrap_munmap(void *address, size_t size)
{
    (void)address, (void)size;
    mappings--;
    return 0;
}

int __wrap_madvise(void *address, size_t size, int advice)
{
    (void)address, (void)size, (void)advice;
    return 0;
}

void *__wrap_malloc(size_t size)
{
    allocations++;
    return __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    allocations++;
    return __real_calloc(count, size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
    allocations++;
    return __real_aligned_alloc(alignment, size);
}

void *__wrap_reallocarray(void *old, size_t count, size_t size)
{
    allocations += !old;
    return __real_reallocarray(old, count, size);
}

void __wrap_free(void *memory)
{
    allocations -= memory != NULL;
    __real_free(memory);
}
