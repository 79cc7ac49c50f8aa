#include "tests/fabric/port.h"

#include <errno.h>
#include <unistd.h>

#include "daemon/base/alloc.h"

static struct fabric *fabric;
static int listener = -1, waiting[64];
static unsigned waiting_count;

bool port_open(const struct discovered_nic *nic)
{
    struct socket_address address = {.ip = nic->info.subnet.address};
    struct sockaddr_storage system;
    socklen_t size = socket_address_to_system(&address, &system);
    listener = socket(system.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&system, size) != 0 ||
        listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, (struct sockaddr *)&system, &size) != 0)
        return false;
    socket_address_from_system((struct sockaddr *)&system, &address);
    fabric = nic->fabric;
    tcp_advertise(fabric, &address);
    return true;
}

/* A hello is sent in one piece, so on loopback it comes in one. */
static bool hand_over(int socket)
{
    struct stream_frame hello;
    ssize_t got = recv(socket, &hello, sizeof hello, 0);
    if (got < 0 && errno == EAGAIN)
        return false;
    if (got != sizeof hello || !tcp_is_hello(hello.type) || !tcp_admit(fabric, socket, &hello))
        close(socket);
    return true;
}

void port_serve(void)
{
    int socket;
    while (listener >= 0 && waiting_count < COUNT_OF(waiting) &&
           (socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0)
        waiting[waiting_count++] = socket;
    for (unsigned i = waiting_count; i-- > 0;)
        if (hand_over(waiting[i]))
            waiting[i] = waiting[--waiting_count];
}

void port_close(void)
{
    while (waiting_count)
        close(waiting[--waiting_count]);
    if (listener >= 0)
        close(listener);
}
