#include "daemon/server/runtime_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/topology/reach.h"
#include "common/topology/topo_file.h"
#include "daemon/base/log.h"
#include "proto/paths.h"

enum {
    /* All users wait in this one line, so a longer one would let a flood delay the others. */
    CALLERS_WAITING = 256
};

enum {
    /* A daemon that has just been killed holds its lock and port for a moment. */
    CLAIM_ATTEMPTS = 200,
    CLAIM_PAUSE_US = 5000,
};

static const char *const socket_names[] = {ADMIN_SOCKET, CLIENT_SOCKET};

bool runtime_dir_load_text(const struct runtime_dir *dir, const char *name, char *text, size_t size)
{
    int fd = openat(dir->fd, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);
    if (fd >= 0)
        close(fd);
    text[length > 0 ? length : 0] = '\0';
    text[strcspn(text, "\n")] = '\0';
    return fd >= 0;
}

void runtime_dir_save_text(const struct runtime_dir *dir, const char *name, const char *text)
{
    if (!text) {
        unlinkat(dir->fd, name, 0);
        return;
    }
    /* Over the old line, so that a crash leaves one or the other. */
    int fd = openat(dir->fd, name, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0644);
    if (fd < 0 || dprintf(fd, "%s\n", text) < 0)
        log_warning("cannot write %s/%s: %s", dir->path, name, strerror(errno));
    if (fd >= 0)
        close(fd);
}

unsigned runtime_dir_load(const struct runtime_dir *dir, const char *name)
{
    char text[16];
    runtime_dir_load_text(dir, name, text, sizeof text);
    return (unsigned)strtoul(text, NULL, 10);
}

void runtime_dir_save(const struct runtime_dir *dir, const char *name, unsigned value)
{
    char text[16];
    snprintf(text, sizeof text, "%10u", value);
    runtime_dir_save_text(dir, name, text);
}

/* Whole or not at all, since a job may be reading the last one. */
static bool replace_topology(const struct runtime_dir *dir, const char *bytes, size_t size,
                             struct error *why)
{
    static const char draft[] = CLIENT_TOPOLOGY ".new";
    int fd = openat(dir->fd, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0644);
    bool whole = fd >= 0 && fchmod(fd, 0644) == 0 && write(fd, bytes, size) == (ssize_t)size &&
                 renameat(dir->fd, draft, dir->fd, CLIENT_TOPOLOGY) == 0;
    if (!whole)
        error_set(why, ERROR_SYSTEM, "cannot write %s/" CLIENT_TOPOLOGY ": %s", dir->path,
                  strerror(errno));
    if (fd >= 0)
        close(fd);
    return whole;
}

bool runtime_dir_offer_topology(const struct runtime_dir *dir, const char *file, const char *text,
                                struct error *why)
{
    struct topo_file parsed;
    if (!*file)
        return !text || replace_topology(dir, text, strlen(text), why);
    bool copied = (topo_file_read(&parsed, file, why) ||
                   failed(why, ERROR_SETTINGS, "platform.topology_file: %s", why->text)) &&
                  replace_topology(dir, parsed.for_nccl, strlen(parsed.for_nccl), why);
    topo_file_free(&parsed);
    return copied;
}

static bool make_directory(const char *path, struct error *why)
{
    char partial[PATH_MAX];
    snprintf(partial, sizeof partial, "%s/", path);
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        /* Jobs of any user must get through, whatever the umask. */
        if (mkdir(partial, 0755) == 0)
            chmod(partial, 0755);
        else if (errno != EEXIST && access(partial, F_OK) != 0)
            return failed(why, ERROR_SYSTEM,
                          "cannot create %s: %s; choose another place with --runtime-dir", partial,
                          strerror(errno));
        *slash = '/';
    }
    return true;
}

static bool claim(struct runtime_dir *dir, struct error *why)
{
    char clients[PATH_MAX];
    snprintf(clients, sizeof clients, "%s/" CLIENT_DIR, dir->path);
    if (!make_directory(clients, why))
        return false;
    dir->fd = open(dir->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir->fd >= 0)
        dir->lock = openat(dir->fd, "lock", O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (dir->lock < 0)
        return failed(why, ERROR_SYSTEM,
                      "cannot use %s: %s; choose another place with --runtime-dir", dir->path,
                      strerror(errno));
    for (int attempt = 0; attempt < CLAIM_ATTEMPTS; attempt++, usleep(CLAIM_PAUSE_US))
        if (flock(dir->lock, LOCK_EX | LOCK_NB) == 0)
            return true;
    return failed(why, ERROR_SYSTEM,
                  "another ferryd is using %s; stop it, or choose another --runtime-dir",
                  dir->path);
}

static int find_activated(const char *path)
{
    for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + sd_listen_fds(0); fd++)
        if (sd_is_socket_unix(fd, SOCK_STREAM, 1, path, 0) > 0)
            return fd;
    return -1;
}

static bool listen_locally(struct runtime_dir *dir, enum listener which, struct error *why)
{
    const char *name = socket_names[which];
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", dir->path, name);
    int fd = dir->listeners[which] = find_activated(path);
    dir->activated[which] = fd >= 0;
    if (fd >= 0)
        return fcntl(fd, F_SETFL, O_NONBLOCK) == 0 ||
               failed(why, ERROR_SYSTEM, "%s: %s", path, strerror(errno));

    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) < sizeof address.sun_path)
        memcpy(address.sun_path, path, strlen(path));
    else
        snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", dir->fd, name);
    unlinkat(dir->fd, name, 0);
    fd = dir->listeners[which] = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    mode_t mask = umask(which == LISTENER_ADMIN ? 0117 : 0111);
    bool bound = fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0;
    umask(mask);
    return (bound && listen(fd, CALLERS_WAITING) == 0) ||
           failed(why, ERROR_SYSTEM, "cannot listen on %s: %s", path, strerror(errno));
}

int listen_at(struct socket_address *address, bool may_be_absent)
{
    struct sockaddr_storage system;
    socklen_t size = socket_address_to_system(address, &system);
    int fd = socket(system.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &(int){may_be_absent}, sizeof(int));
    int result = -1;
    for (int attempt = 0; attempt < CLAIM_ATTEMPTS; attempt++, usleep(CLAIM_PAUSE_US))
        if ((result = bind(fd, (struct sockaddr *)&system, size)) == 0 || errno != EADDRINUSE)
            break;
    if (result != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, (struct sockaddr *)&system, &size) != 0) {
        int error = errno;
        close(fd);
        errno = error;
        return -1;
    }
    socket_address_from_system((struct sockaddr *)&system, address);
    return fd;
}

/* Where the listener takes every address, it must take those of the one that peers are told. */
static void choose_address(struct runtime_dir *dir, const struct settings *settings,
                           struct socket_address *listener)
{
    const struct ip_address *told = &settings->peers.advertise;
    struct topology topology;
    topology_read_interfaces(&topology);
    dir->advertised.ip = !ip_is_unspecified(told)           ? *told
                         : ip_is_unspecified(&listener->ip) ? reach_own_address(&topology)
                                                            : listener->ip;
    dir->advertises_stranger = !ip_is_loopback(&dir->advertised.ip) &&
                               !topology_has_address(&topology, &dir->advertised.ip);
    if (ip_is_unspecified(&listener->ip) && !ip_is_v4(&dir->advertised.ip))
        listener->ip = (struct ip_address){0};
    topology_free(&topology);
}

static bool listen_for_peers(struct runtime_dir *dir, const struct settings *settings,
                             struct error *why)
{
    struct socket_address address = settings->peers.listen;
    int *fd = &dir->listeners[LISTENER_PEER];
    char text[SOCKET_TEXT_SIZE];
    /* The handles of running jobs name the last daemon's port. */
    uint16_t last = (uint16_t)runtime_dir_load(dir, "peer-port");
    dir->had_daemon = last;
    choose_address(dir, settings, &address);
    if (last && !address.port) {
        address.port = last;
        if ((*fd = listen_at(&address, false)) < 0) {
            log_warning("port %u is taken, so jobs that were running cannot resume", last);
            address.port = 0;
        }
    }
    if (*fd < 0 && (*fd = listen_at(&address, false)) < 0)
        return failed(why, ERROR_SYSTEM,
                      "cannot listen for peers on %s: %s; choose another peers.listen",
                      socket_address_format(&address, text), strerror(errno));
    runtime_dir_save(dir, "peer-port", address.port);
    dir->advertised.port = address.port;
    return true;
}

bool runtime_dir_open(struct runtime_dir *dir, const char *path, const struct settings *settings,
                      struct error *why)
{
    *dir = (struct runtime_dir){.path = path, .fd = -1, .lock = -1, .listeners = {-1, -1, -1}};
    if (claim(dir, why) && listen_for_peers(dir, settings, why) &&
        listen_locally(dir, LISTENER_ADMIN, why) && listen_locally(dir, LISTENER_CLIENT, why))
        return true;
    runtime_dir_close(dir);
    return false;
}

void runtime_dir_close(struct runtime_dir *dir)
{
    for (int which = 0; which < LISTENERS; which++) {
        if (dir->listeners[which] < 0)
            continue;
        if (which != LISTENER_PEER && !dir->activated[which])
            unlinkat(dir->fd, socket_names[which], 0);
        close(dir->listeners[which]);
    }
    if (dir->lock >= 0)
        close(dir->lock);
    if (dir->fd >= 0)
        close(dir->fd);
}
