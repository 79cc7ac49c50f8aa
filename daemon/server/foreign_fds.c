#include "daemon/server/foreign_fds.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/list.h"
#include "daemon/base/alloc.h"

enum {
    CLOSERS_MAX = 256,
    IDLE_CLOSERS_MAX = 2,
};

struct doomed {
    struct list in_queue;
    int fd;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list queue;
static pthread_cond_t more = PTHREAD_COND_INITIALIZER;
static unsigned closers, idle_closers, queued;

static void *close_queued(void *unused);

static void add_closer(void)
{
    pthread_t thread;
    if (closers < CLOSERS_MAX && pthread_create(&thread, NULL, close_queued, NULL) == 0) {
        pthread_detach(thread);
        closers++;
        idle_closers++;
    }
}

/* A few stay, since making a thread costs the control thread more than all else here. */
static void *close_queued(void *unused)
{
    pthread_setname_np(pthread_self(), "ferry-closer");
    pthread_mutex_lock(&lock);
    while (queued || idle_closers <= IDLE_CLOSERS_MAX) {
        if (!queued) {
            pthread_cond_wait(&more, &lock);
            continue;
        }
        struct doomed *doomed = LIST_POP(&queue, struct doomed, in_queue);
        queued--;
        idle_closers--;
        /* This close may never return, so another thread must be there for the next. */
        if (!idle_closers)
            add_closer();
        pthread_mutex_unlock(&lock);
        close(doomed->fd);
        free(doomed);
        pthread_mutex_lock(&lock);
        idle_closers++;
    }
    idle_closers--;
    closers--;
    pthread_mutex_unlock(&lock);
    return unused;
}

int foreign_fd_close(int fd)
{
    struct doomed *doomed = NEW(struct doomed);
    doomed->fd = fd;
    pthread_mutex_lock(&lock);
    list_append(&queue, &doomed->in_queue);
    queued++;
    if (!idle_closers)
        add_closer();
    pthread_cond_signal(&more);
    pthread_mutex_unlock(&lock);
    return 0;
}

/* A dma-buf looks like a file with a path, and a client can choose any path for a file. */
static bool is_on_a_file_system(int fd)
{
    char path[48], text[512] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (readlink(path, text, 1) == 1 && *text != '/')
        return false;
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fd);
    int about = open(path, O_RDONLY | O_CLOEXEC);
    if (about < 0)
        return true;
    bool is_dmabuf = read(about, text, sizeof text - 1) > 0 && strstr(text, "\nexp_name:");
    close(about);
    return !is_dmabuf;
}

/* Memfds, eventfds, dma-bufs and the GPU's device. None of this asks a file system anything. */
static bool is_harmless(int fd)
{
    struct statx file;
    if (fcntl(fd, F_GET_SEALS) >= 0)
        return true;
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &file) != 0)
        return false;
    unsigned type = file.stx_mode & S_IFMT;
    return !type || type == S_IFCHR || (type == S_IFREG && !is_on_a_file_system(fd));
}

int foreign_fd_screen(int fd)
{
    if (is_harmless(fd))
        return fd;
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger));
    foreign_fd_close(fd);
    return -1;
}

void foreign_socket_close(int socket)
{
    int unread = 0;
    shutdown(socket, SHUT_RDWR);
    if (ioctl(socket, FIONREAD, &unread) == 0 && !unread)
        close(socket);
    else
        foreign_fd_close(socket);
}
