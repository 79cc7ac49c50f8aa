#include "daemon/server/stream_port.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/fabric/tcp/tcp.h"
#include "daemon/server/runtime_dir.h"

static bool takes_every_address_like(int listener, const struct ip_address *bound,
                                     const struct ip_address *ip)
{
    int only_v6 = 1;
    getsockopt(listener, IPPROTO_IPV6, IPV6_V6ONLY, &only_v6, &(socklen_t){sizeof only_v6});
    return ip_is_unspecified(bound) && (ip_is_v4(bound) == ip_is_v4(ip) || !only_v6);
}

/* Changes the port only if another program has it. */
static int listen_beside(const struct nic *nic, struct socket_address *address)
{
    uint16_t wanted = address->port;
    int listener = listen_at(address, true);
    if (listener >= 0 || errno != EADDRINUSE)
        return listener;
    address->port = 0;
    if ((listener = listen_at(address, true)) >= 0)
        log_warning("port %u is taken on %s, so its data streams use port %u", wanted,
                    nic->info.name, address->port);
    return listener;
}

bool stream_port_open(const struct nic *nic, int peer_listener, int *listener, struct error *why)
{
    struct sockaddr_storage system = {0};
    struct socket_address bound = {0};
    char text[SOCKET_TEXT_SIZE];
    *listener = -1;
    if (nic->info.kind != NIC_TCP)
        return true;
    getsockname(peer_listener, (struct sockaddr *)&system, &(socklen_t){sizeof system});
    socket_address_from_system((struct sockaddr *)&system, &bound);

    struct socket_address address = {nic->info.subnet.address, bound.port};
    /* Several daemons can share the loopback interface, each at an address of its own. */
    if (ip_is_loopback(&bound.ip) && subnet_contains(&nic->info.subnet, &bound.ip))
        address = bound;
    if (memcmp(&address.ip, &bound.ip, sizeof bound.ip) != 0 &&
        !takes_every_address_like(peer_listener, &bound.ip, &address.ip) &&
        (*listener = listen_beside(nic, &address)) < 0)
        return failed(why, ERROR_SYSTEM,
                      "cannot listen for data streams on %s: %s; name %s in nics.exclude",
                      socket_address_format(&address, text), strerror(errno), nic->info.name);
    tcp_advertise(nic->fabric, &address);
    return true;
}

void stream_port_admit(const struct node *node, int socket, const struct stream_frame *hello)
{
    for (unsigned i = 0; i < node->nic_count; i++)
        if (node->nics[i].info.kind == NIC_TCP && tcp_admit(node->nics[i].fabric, socket, hello))
            return;
    close(socket);
}
