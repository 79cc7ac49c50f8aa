/* Runs a command as on Linux 4.18: what later kernels added, and Ferry asks for, is refused.
 *
 * old-kernel COMMAND... */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    FIRST_CALL_OF_5_1 = 424,
    PEER_PIDFD = 77,
};

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS(test, value, skipped) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, skipped)
#define FAIL(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

int main(int argc, char **argv)
{
    struct sock_filter rules[] = {
        LOAD(nr),
        UNLESS(BPF_JGE, FIRST_CALL_OF_5_1, 1),
        FAIL(ENOSYS),
        UNLESS(BPF_JEQ, SYS_getsockopt, 4),
        LOAD(args[2]),
        UNLESS(BPF_JEQ, PEER_PIDFD, 1),
        FAIL(ENOPROTOOPT),
        ALLOW,
        UNLESS(BPF_JEQ, SYS_ioctl, 4),
        LOAD(args[1]),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xffff),
        UNLESS(BPF_JEQ, _IO('f', 17), 1),
        FAIL(ENOTTY),
        ALLOW,
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    if (argc > 1 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0)
        execvp(argv[1], argv + 1);
    perror("old-kernel");
    return 2;
}
