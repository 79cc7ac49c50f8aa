#include "daemon/memory/map_helper.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/memory/map_files.h"
#include "daemon/memory/privilege.h"

enum {
    TIMEOUT_SECONDS = 10,
    /* The helper's end of its socket, once it has closed everything else. */
    REQUESTS_FD = 3,
};

/* A process can stall readers of its maps, and that must hold up no one else. So the helper only
 * forks openers: one for each socket that it is sent, which serves one request at a time. A request
 * carries the client's pidfd, and an answer the opened file. */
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

/* The socket of an opener that is kept between requests, since forking one is most of the cost. */
static atomic_int idle_opener = -1;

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
    closefrom(REQUESTS_FD + 1);
    prctl(PR_SET_NAME, "ferryd-mapper");
    /* It ends when the daemon's socket closes, and so outlives signals meant for the daemon. */
    signal(SIGINT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGCHLD, SIG_IGN);
    if (!privilege_confine_helper())
        _exit(1);

    for (int opener; receive_with_fd(REQUESTS_FD, &(char){0}, 1, &opener); close(opener))
        if (fork() == 0)
            be_opener(opener);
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
    void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int pidfd = (int)syscall(SYS_pidfd_open, getpid(), 0);
    int fd = map_helper_open(getpid(), pidfd, geteuid(), (uintptr_t)page, 1, &offset, why);
    munmap(page, 1);
    if (pidfd >= 0)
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
    int spare = atomic_exchange(&idle_opener, opener);
    if (spare >= 0)
        close(spare);
}

void map_helper_stop(void)
{
    if (requests < 0)
        return;
    keep_opener(-1);
    close(requests);
    requests = -1;
    waitpid(helper, NULL, 0);
}

static int take_opener(void)
{
    int pair[2], opener = atomic_exchange(&idle_opener, -1);
    if (opener >= 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0)
        return opener;
    /* If this fails, the socket has no other end, which its first use shows. */
    send_with_fd(requests, &(char){0}, 1, pair[1]);
    close(pair[1]);
    return pair[0];
}

int map_helper_open(pid_t pid, int pidfd, uid_t uid, uint64_t address, uint64_t length,
                    uint64_t *offset, struct error *why)
{
    struct map_request request = {.pid = pid, .uid = uid, .address = address, .length = length};
    struct answer answer;
    int fd = -1;
    if (requests < 0 || pidfd < 0) {
        error_set(why, ERROR_HOST_MEMORY,
                  requests < 0 ? "the daemon has no mapping helper"
                               : "the daemon cannot see the job's process");
        return -1;
    }
    struct pollfd opener = {.fd = take_opener(), .events = POLLIN};
    if (send_with_fd(opener.fd, &request, sizeof request, pidfd) &&
        TEMP_FAILURE_RETRY(poll(&opener, 1, TIMEOUT_SECONDS * 1000)) == 1 &&
        receive_with_fd(opener.fd, &answer, sizeof answer, &fd)) {
        *offset = answer.offset;
        *why = answer.why;
        keep_opener(opener.fd);
        return fd;
    }
    error_set(why, ERROR_HOST_MEMORY, "the mapping helper did not answer");
    if (opener.fd >= 0)
        close(opener.fd);
    return -1;
}
