#include "daemon/memory/map_helper.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/posix.h"
#include "daemon/memory/map_files.h"
#include "daemon/memory/privilege.h"

enum {
    TIMEOUT_SECONDS = 10,
    /* An opener that was idle gets this long before a new one is tried. */
    IDLE_OPENER_TIMEOUT_MS = 1000,
    WAIT_STEP_MS = 100,
    IDLE_OPENERS_MAX = 8,
    CHECKS_UNTIL_HUNG = 6,
    /* The helper's end of its socket, once it has closed everything else. */
    REQUESTS_FD = 3,
};

/* A process can stall readers of its maps, and that must hold up no one else. So the helper only
 * forks openers: one for each socket that it is sent, which serves one request at a time. A request
 * carries the client's pidfd, and an answer the opened file. A message to the helper without a
 * socket is a check, which it answers with the errno of its last fork. */
struct answer {
    uint64_t offset;
    struct error why;
};

union one_fd {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

static int requests = -1;
static pid_t helper;

/* The sockets of openers that are kept between requests, since forking one is most of the cost. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int idle_openers[IDLE_OPENERS_MAX];
static unsigned idle_count;
static bool was_used;

/* Checks since the last one that it answered. */
static atomic_uint unanswered;

/* `fd` may be -1. */
static bool send_with_fd(int socket, void *bytes, size_t size, int fd)
{
    union one_fd space = {0};
    struct iovec part = {bytes, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (fd >= 0) {
        space.header.cmsg_len = CMSG_LEN(sizeof fd);
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        memcpy(space.bytes + CMSG_LEN(0), &fd, sizeof fd);
        message.msg_control = &space;
        message.msg_controllen = sizeof space;
    }
    return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) == (ssize_t)size;
}

static bool receive_with_fd(int socket, void *bytes, size_t size, int *fd)
{
    union one_fd space = {0};
    struct iovec part = {bytes, size};
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof space};
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    *fd = -1;
    if (got > 0 && message.msg_controllen)
        memcpy(fd, space.bytes + CMSG_LEN(0), sizeof *fd);
    return got == (ssize_t)size;
}

static _Noreturn void be_opener(int socket)
{
    struct map_request request;
    close(REQUESTS_FD);
    for (int pidfd; receive_with_fd(socket, &request, sizeof request, &pidfd);) {
        struct answer answer = {0};
        request.pidfd = pidfd;
        alarm(TIMEOUT_SECONDS);
        int fd = map_files_open(&request, &answer.offset, &answer.why);
        alarm(0);
        send_with_fd(socket, &answer, sizeof answer, fd);
        if (fd >= 0)
            close(fd);
        close(pidfd);
    }
    _exit(0);
}

static _Noreturn void serve(int socket)
{
    dup2(socket, REQUESTS_FD);
    close_from(REQUESTS_FD + 1);
    prctl(PR_SET_NAME, "ferryd-mapper");
    /* It ends when the daemon's socket closes, and so outlives signals meant for the daemon. */
    signal(SIGINT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGCHLD, SIG_IGN);
    if (!privilege_confine_helper())
        _exit(1);

    for (int opener, error = 0; receive_with_fd(REQUESTS_FD, &(char){0}, 1, &opener);) {
        if (opener >= 0 || error) {
            pid_t child = fork();
            error = child < 0 ? errno : 0;
            if (child == 0)
                be_opener(opener);
        }
        if (opener >= 0)
            close(opener);
        else
            send_with_fd(REQUESTS_FD, &error, sizeof error, -1);
    }
    _exit(0);
}

static bool fork_helper(struct error *why)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0 || (helper = fork()) < 0)
        return failed(why, ERROR_HOST_MEMORY, "cannot start the mapping helper: %s",
                      strerror(errno));
    if (helper == 0) {
        close(pair[0]);
        serve(pair[1]);
    }
    close(pair[1]);
    requests = pair[0];
    return true;
}

/* Only trying tells: user namespaces, seccomp and LSMs all have a say. */
static bool try_on_own_memory(struct error *why)
{
    uint64_t offset;
    int pidfd = (int)syscall(SYS_pidfd_open, getpid(), 0);
    if (pidfd < 0)
        return failed(why, ERROR_HOST_MEMORY,
                      "pidfd_open fails, as it does before Linux 5.3, and without it a job cannot "
                      "be told from a later process with its id: %s",
                      strerror(errno));
    void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int fd = map_helper_open(getpid(), pidfd, geteuid(), (uintptr_t)page, 1, &offset, why);
    munmap(page, 1);
    close(pidfd);
    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

bool map_helper_start(bool wanted, struct error *why)
{
    bool works = wanted ? fork_helper(why) && try_on_own_memory(why)
                        : failed(why, ERROR_HOST_MEMORY, "memory.map_host is off");
    if (!works)
        map_helper_stop();
    privilege_drop();
    return works;
}

static void keep_opener(int opener)
{
    pthread_mutex_lock(&lock);
    was_used = true;
    if (idle_count < IDLE_OPENERS_MAX)
        idle_openers[idle_count++] = opener;
    else
        close(opener);
    pthread_mutex_unlock(&lock);
}

static int take_idle_opener(void)
{
    pthread_mutex_lock(&lock);
    int opener = idle_count ? idle_openers[--idle_count] : -1;
    pthread_mutex_unlock(&lock);
    return opener;
}

static void dismiss_unused_openers(void)
{
    pthread_mutex_lock(&lock);
    while (!was_used && idle_count > 1)
        close(idle_openers[--idle_count]);
    was_used = false;
    pthread_mutex_unlock(&lock);
}

void map_helper_stop(void)
{
    if (requests < 0)
        return;
    for (int opener; (opener = take_idle_opener()) >= 0;)
        close(opener);
    close(requests);
    requests = -1;
    /* It may have been stopped. */
    if (helper > 0 && kill(helper, SIGKILL) == 0)
        waitpid(helper, NULL, 0);
}

bool map_helper_check(struct error *why)
{
    static int fork_error;
    ssize_t got;
    dismiss_unused_openers();
    while ((got = recv(requests, &fork_error, sizeof fork_error, MSG_DONTWAIT)) > 0)
        unanswered = 0;
    if (got == 0 || errno == ECONNRESET) {
        if (helper > 0 && waitpid(helper, NULL, WNOHANG) == helper)
            helper = 0;
        return failed(why, ERROR_HOST_MEMORY,
                      "the mapping helper has died, so jobs' host memory is copied; restart "
                      "ferryd, which jobs survive");
    }
    if (unanswered >= CHECKS_UNTIL_HUNG)
        return failed(why, ERROR_HOST_MEMORY,
                      "the mapping helper (pid %d) does not answer, so jobs' host memory is "
                      "copied; restart ferryd, which jobs survive",
                      helper);
    send_with_fd(requests, &(char){0}, 1, -1);
    unanswered++;
    return !fork_error ||
           failed(why, ERROR_HOST_MEMORY,
                  "the mapping helper cannot fork (%s), so jobs' host memory is copied",
                  strerror(fork_error));
}

static bool await_answer(int opener, int timeout_ms)
{
    for (int waited = 0; waited < timeout_ms; waited += WAIT_STEP_MS) {
        if (poll(&(struct pollfd){opener, POLLIN, 0}, 1, WAIT_STEP_MS) == 1)
            return true;
        if (unanswered >= CHECKS_UNTIL_HUNG)
            break;
    }
    return false;
}

/* Keeps the opener if it answers, and closes it if not. */
static bool ask(int opener, struct map_request *request, int timeout_ms, struct answer *answer,
                int *fd)
{
    bool answered = send_with_fd(opener, request, sizeof *request, request->pidfd) &&
                    await_answer(opener, timeout_ms) &&
                    receive_with_fd(opener, answer, sizeof *answer, fd);
    if (answered)
        keep_opener(opener);
    else
        close(opener);
    return answered;
}

static bool ask_any_opener(struct map_request *request, struct answer *answer, int *fd,
                           struct error *why)
{
    int pair[2], idle = take_idle_opener();
    if (idle >= 0 && ask(idle, request, IDLE_OPENER_TIMEOUT_MS, answer, fd))
        return true;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0)
        return failed(why, ERROR_HOST_MEMORY, "cannot ask the mapping helper: %s", strerror(errno));
    /* If this fails, the socket has no other end, which its first use shows. */
    send_with_fd(requests, &(char){0}, 1, pair[1]);
    close(pair[1]);
    return ask(pair[0], request, TIMEOUT_SECONDS * 1000, answer, fd) ||
           failed(why, ERROR_HOST_MEMORY, "the mapping helper did not answer");
}

int map_helper_open(pid_t pid, int pidfd, uid_t uid, uint64_t address, uint64_t length,
                    uint64_t *offset, struct error *why)
{
    struct map_request request = {pid, pidfd, uid, address, length};
    struct answer answer;
    int fd = -1;
    if (requests < 0 || pidfd < 0) {
        error_set(why, ERROR_HOST_MEMORY,
                  requests < 0 ? "the daemon has no mapping helper"
                               : "the daemon cannot see the job's process");
        return -1;
    }
    if (!ask_any_opener(&request, &answer, &fd, why))
        return -1;
    *offset = answer.offset;
    *why = answer.why;
    /* The kernel drops a descriptor for which there is no room. */
    if (fd < 0 && !why->code)
        error_set(why, ERROR_HOST_MEMORY, "ferryd is short of file descriptors");
    return fd;
}
