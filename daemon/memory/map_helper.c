#include "daemon/memory/map_helper.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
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
    PATIENCE_SECONDS = 10,
    /* The helper's end of its socket, once it has closed everything else. */
    REQUESTS_FD = 3,
};

/* A request carries the client's pidfd and a socket for the answer; an answer, the opened file. */
struct answer {
    uint64_t offset;
    struct reason why;
};

union two_fds {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(2 * sizeof(int))];
};

static int requests = -1;
static pid_t helper;

static bool send_with_fds(int socket, void *bytes, size_t size, const int *fds, unsigned count)
{
    union two_fds space = {0};
    struct iovec part = {bytes, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (count) {
        space.header.cmsg_len = CMSG_LEN(count * sizeof(int));
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        memcpy(space.bytes + CMSG_LEN(0), fds, count * sizeof(int));
        message.msg_control = &space;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) == (ssize_t)size;
}

static bool receive_with_fds(int socket, void *bytes, size_t size, int fds[2])
{
    union two_fds space = {0};
    struct iovec part = {bytes, size};
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof space};
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    fds[0] = fds[1] = -1;
    if (got > 0 && message.msg_controllen)
        memcpy(fds, space.bytes + CMSG_LEN(0), space.header.cmsg_len - CMSG_LEN(0));
    return got == (ssize_t)size;
}

static void answer_request(struct map_request *request, int reply_socket)
{
    struct answer answer = {0};
    alarm(PATIENCE_SECONDS);
    int fd = map_files_open(request, &answer.offset, &answer.why);
    send_with_fds(reply_socket, &answer, sizeof answer, &fd, fd >= 0);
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

    struct map_request request;
    int fds[2];
    while (receive_with_fds(REQUESTS_FD, &request, sizeof request, fds)) {
        request.pidfd = fds[0];
        /* A process can stall readers of its maps; that must hold up no one else. */
        if (fork() == 0) {
            answer_request(&request, fds[1]);
            _exit(0);
        }
        close(fds[0]);
        close(fds[1]);
    }
    _exit(0);
}

static bool fork_helper(struct reason *why)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0 || (helper = fork()) < 0)
        return refuse(why, "cannot start the mapping helper: %s", strerror(errno));
    if (helper == 0) {
        close(pair[0]);
        serve(pair[1]);
    }
    close(pair[1]);
    requests = pair[0];
    return true;
}

/* Only trying tells: user namespaces, seccomp and LSMs all have a say. */
static bool try_on_own_memory(struct reason *why)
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

bool map_helper_start(bool wanted, struct reason *why)
{
    bool works =
        wanted ? fork_helper(why) && try_on_own_memory(why) : refuse(why, "memory.map_host is off");
    if (!works)
        map_helper_stop();
    privilege_drop();
    return works;
}

void map_helper_stop(void)
{
    if (requests < 0)
        return;
    close(requests);
    requests = -1;
    waitpid(helper, NULL, 0);
}

int map_helper_open(pid_t pid, int pidfd, uid_t uid, uint64_t address, uint64_t length,
                    uint64_t *offset, struct reason *why)
{
    struct map_request request = {.pid = pid, .uid = uid, .address = address, .length = length};
    struct answer answer;
    int pair[2], fds[2] = {-1, -1};

    if (requests < 0 || pidfd < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0) {
        reason_set(why, requests < 0 ? "the daemon has no mapping helper"
                                     : "the daemon cannot see the job's process");
        return -1;
    }
    bool sent = send_with_fds(requests, &request, sizeof request, (int[]){pidfd, pair[1]}, 2);
    close(pair[1]);
    struct pollfd ready = {.fd = pair[0], .events = POLLIN};
    if (sent && TEMP_FAILURE_RETRY(poll(&ready, 1, PATIENCE_SECONDS * 1000)) == 1 &&
        receive_with_fds(pair[0], &answer, sizeof answer, fds)) {
        *offset = answer.offset;
        *why = answer.why;
    } else {
        reason_set(why, "the mapping helper did not answer");
    }
    close(pair[0]);
    return fds[0];
}
