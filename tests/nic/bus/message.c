#include "tests/nic/bus/message.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(MESSAGE_FDS_MAX * sizeof(int))];
};

void fds_close(struct fds *fds)
{
    while (fds->count)
        if (fds->fds[--fds->count] >= 0)
            close(fds->fds[fds->count]);
}

bool message_send(int socket, const struct message *message, const struct fds *fds)
{
    union rights rights = {0};
    struct iovec bytes = {(void *)message, sizeof *message};
    struct msghdr packet = {.msg_iov = &bytes, .msg_iovlen = 1};
    if (fds && fds->count) {
        size_t size = fds->count * sizeof(int);
        rights.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&rights.header), fds->fds, size);
        packet.msg_control = &rights;
        packet.msg_controllen = CMSG_SPACE(size);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &packet, MSG_NOSIGNAL)) == sizeof *message;
}

bool message_receive(int socket, struct message *message, struct fds *fds)
{
    union rights rights;
    struct iovec bytes = {message, sizeof *message};
    struct msghdr packet = {.msg_iov = &bytes, .msg_iovlen = 1};
    if (fds) {
        fds->count = 0;
        packet.msg_control = &rights;
        packet.msg_controllen = sizeof rights;
    }
    if (TEMP_FAILURE_RETRY(recvmsg(socket, &packet, MSG_CMSG_CLOEXEC)) != sizeof *message)
        return false;
    if (fds && packet.msg_controllen) {
        fds->count = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->fds, CMSG_DATA(&rights.header), fds->count * sizeof(int));
    }
    return true;
}

int message_socket(const char *directory, bool listening)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = directory ? socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0) : -1;
    if (fd < 0)
        return -1;
    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", directory);
    if (listening ? !bind(fd, &address, sizeof address) && !chmod(address.sun_path, 0666) &&
                        !listen(fd, SOMAXCONN)
                  : !TEMP_FAILURE_RETRY(connect(fd, &address, sizeof address)))
        return fd;
    close(fd);
    return -1;
}

int message_call(int socket, struct message *message, const struct fds *given, struct fds *taken)
{
    return message_send(socket, message, given) && message_receive(socket, message, taken)
               ? message->error
               : EIO;
}

static int read_answer(int file, void **answer, size_t *size)
{
    off_t length = lseek(file, 0, SEEK_END);
    char *bytes = length < 0 ? NULL : calloc(1, length + 1);
    if (!bytes || pread(file, bytes, length, 0) != length) {
        free(bytes);
        return EIO;
    }
    *answer = bytes;
    *size = length;
    return 0;
}

int message_ask(struct message *message, const struct fds *given, void **answer, size_t *size)
{
    struct fds taken = {0};
    int socket = message_socket(getenv(FABRIC_VARIABLE), false);
    if (socket < 0)
        return EIO;
    int error = message_call(socket, message, given, &taken);
    if (!error && answer)
        error = read_answer(taken.count ? taken.fds[0] : -1, answer, size);
    fds_close(&taken);
    close(socket);
    return error;
}
