#include "client/bench/channel.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/bench/parse.h"
#include "client/bench/watchdog.h"

enum {
    REDIAL_US = 100000
};

static struct addrinfo *resolve(const char *address)
{
    const char *colon = strrchr(address, ':');
    if (!colon || colon == address)
        usage_error("'%s' is not HOST:PORT", address);
    parse_number("the port", colon + 1, 0, UINT16_MAX);

    int brackets = address[0] == '[' && colon[-1] == ']';
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%.*s", (int)(colon - address) - 2 * brackets, address + brackets);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    int error = getaddrinfo(host, colon + 1, &hints, &found);
    if (error)
        fail("cannot resolve %s: %s", host, gai_strerror(error));
    return found;
}

static int open_socket(const struct addrinfo *address)
{
    int on = 1, fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0) {
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    }
    return fd;
}

static void announce(int listener)
{
    struct sockaddr_storage bound;
    socklen_t length = sizeof bound;
    char port[NI_MAXSERV];
    if (!getsockname(listener, (struct sockaddr *)&bound, &length) &&
        !getnameinfo((struct sockaddr *)&bound, length, NULL, 0, port, sizeof port, NI_NUMERICSERV))
        fprintf(stderr, "listening on port %s\n", port);
}

int channel_accept(const char *address)
{
    watchdog_set_activity("listening on %s", address);
    struct addrinfo *local = resolve(address);
    int listener = open_socket(local);
    if (listener < 0 || bind(listener, local->ai_addr, local->ai_addrlen) || listen(listener, 1))
        fail("%s", strerror(errno));
    freeaddrinfo(local);
    announce(listener);

    int fd = TEMP_FAILURE_RETRY(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
    if (fd < 0)
        fail("%s", strerror(errno));
    close(listener);
    return fd;
}

/* Returns -1 if nothing listens yet, since the two sides may be started in either order. */
static int dial_once(const struct addrinfo *addresses)
{
    int error = 0;
    for (const struct addrinfo *each = addresses; each; each = each->ai_next) {
        int fd = open_socket(each);
        if (fd >= 0 && !connect(fd, each->ai_addr, each->ai_addrlen))
            return fd;
        if (error != ECONNREFUSED)
            error = errno;
        if (fd >= 0)
            close(fd);
    }
    if (error != ECONNREFUSED)
        fail("%s", strerror(error));
    return -1;
}

int channel_dial(const char *address)
{
    watchdog_set_activity("waiting for a listener at %s", address);
    struct addrinfo *remote = resolve(address);
    int fd;
    while ((fd = dial_once(remote)) < 0)
        usleep(REDIAL_US);
    freeaddrinfo(remote);
    return fd;
}

static size_t moved(ssize_t result)
{
    if (result <= 0)
        fail("the other side ended early; see its output");
    watchdog_note_progress();
    return result;
}

void channel_send(int fd, const void *bytes, size_t size)
{
    const char *start = bytes;
    for (size_t done = 0; done < size;)
        done += moved(TEMP_FAILURE_RETRY(send(fd, start + done, size - done, MSG_NOSIGNAL)));
}

void channel_receive(int fd, void *bytes, size_t size)
{
    char *start = bytes;
    for (size_t done = 0; done < size;)
        done += moved(TEMP_FAILURE_RETRY(recv(fd, start + done, size - done, 0)));
}
