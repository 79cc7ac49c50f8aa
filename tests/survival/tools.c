#include "tests/survival/tools.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

unsigned take_option(char **argv, const char *name, unsigned fallback)
{
    while (*argv && strcmp(*argv, name) != 0)
        argv++;
    if (!*argv)
        return fallback;
    char *end = NULL;
    long number = argv[1] ? strtol(argv[1], &end, 10) : 0;
    if (number <= 0 || number > INT_MAX || *end) {
        fprintf(stderr, "%s takes a positive number\n", name);
        exit(2);
    }
    while ((argv[0] = argv[2]))
        argv++;
    return (unsigned)number;
}

double to_ms(uint64_t duration)
{
    return (double)duration / MILLISECOND;
}

static int compare(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

void sort_times(uint64_t *times, size_t count)
{
    qsort(times, count, sizeof *times, compare);
}

uint64_t process_number(pid_t pid, const char *file, const char *key, int base)
{
    char text[256];
    snprintf(text, sizeof text, "/proc/%d/%s", pid, file);
    FILE *status = fopen(text, "re");
    bool found = false;
    CHECK(status);
    while (!found && fgets(text, sizeof text, status))
        found = strncmp(text, key, strlen(key)) == 0;
    fclose(status);
    CHECK(found);
    return strtoull(text + strlen(key), NULL, base);
}

uint64_t process_status(pid_t pid, const char *key, int base)
{
    return process_number(pid, "status", key, base);
}

pid_t first_child_of(pid_t pid)
{
    char text[64];
    snprintf(text, sizeof text, "pgrep -P %d", pid);
    FILE *children = popen(text, "re");
    CHECK(children);
    bool any = fgets(text, sizeof text, children);
    pclose(children);
    return any ? (pid_t)strtol(text, NULL, 10) : 0;
}

bool has_event(struct ferryd *ferryd, const char *kind, const char *text)
{
    const Ferry__Report *report = ferryd_report(ferryd);
    for (size_t i = 0; i < report->n_events; i++)
        if (strcmp(report->events[i]->kind, kind) == 0 && strstr(report->events[i]->text, text))
            return true;
    return false;
}

const char *peer_address(struct ferryd *ferryd)
{
    return ferryd_report(ferryd)->status->peer_address;
}

bool would_succeed(bool (*attempt)(void))
{
    int status;
    pid_t child = child_fork();
    if (!child)
        _exit(!attempt());
    AWAIT(child_has_ended(&child, &status));
    return status == 0;
}

bool take_own_mounts(void)
{
    return unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0;
}

const char *needs_mounts(void)
{
    return would_succeed(take_own_mounts) ? NULL : "needs root and mount namespaces";
}

const char *needs_mapping(void)
{
    char path[64];
    void *page = buffer_allocate(&shared_memory, getpagesize()).address;
    snprintf(path, sizeof path, "/proc/self/map_files/%" PRIxPTR "-%" PRIxPTR, (uintptr_t)page,
             (uintptr_t)page + getpagesize());
    bool may = access(path, W_OK) == 0;
    munmap(page, getpagesize());
    return may ? NULL : "needs CAP_CHECKPOINT_RESTORE";
}

void pose_as_old_kernel(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xffff),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, _IO('f', 17), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static struct sockaddr_in on_loopback(uint16_t port)
{
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
}

int listen_on_loopback(uint16_t *port)
{
    struct sockaddr_in address = on_loopback(0);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0);
    CHECK(listen(fd, SOMAXCONN) == 0);
    CHECK(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
    *port = ntohs(address.sin_port);
    return fd;
}

int connect_on_loopback(uint16_t port)
{
    struct sockaddr_in address = on_loopback(port);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0);
    return fd;
}

void job_start_as(uid_t user)
{
    /* First, since that user may not be able to reach the build directory. */
    job_load(0);
    child_become(user);
    job_start();
}

void job_connect_to_self(void **sender, void **receiver)
{
    char handle[NET_HANDLE_SIZE];
    void *listener;
    OK(plugin_listen(&job, 0, handle, &listener));
    OK(job_try_connect(0, handle, sender));
    OK(job_try_accept(listener, receiver));
    OK(job.net.close_listen(listener));
}

void exchange_with_self(void)
{
    void *sender, *receiver;
    job_connect_to_self(&sender, &receiver);
    struct buffer from = buffer_new(sender, &shared_memory, 64 * KIB);
    struct buffer to = buffer_new(receiver, &shared_memory, from.size);
    buffer_fill(&from, 1);
    void *receive = job_receive(receiver, &to, 0);
    job_wait(job_send(sender, &from, 0));
    job_wait(receive);
    buffer_check(&to, 1);
    buffer_free(&from);
    buffer_free(&to);
    OK(job.net.close_send(sender));
    OK(job.net.close_recv(receiver));
}

void talk_to_self(void)
{
    job_start();
    exchange_with_self();
}
