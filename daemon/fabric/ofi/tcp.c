/* libfabric's own reliable datagrams over TCP, which is the only TCP that old daemons speak. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/topology/address.h"
#include "daemon/base/alloc.h"
#include "daemon/fabric/ofi/objects.h"
#include "daemon/fabric/ofi/ofi.h"

enum {
    SILENT_CONNECTION_SECONDS = 3600
};

static bool is_bound_to(int fd, const struct ofi_name *name)
{
    struct ofi_name bound = {0};
    socklen_t length = sizeof bound.bytes;
    int protocol;
    socklen_t size = sizeof protocol;
    return getsockname(fd, (struct sockaddr *)bound.bytes, &length) == 0 &&
           memcmp(bound.bytes, name->bytes, sizeof bound.bytes) == 0 &&
           getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) == 0 &&
           protocol == IPPROTO_TCP;
}

static int find_socket(const struct ofi_name *name, int likeliest)
{
    if (is_bound_to(likeliest, name))
        return likeliest;
    for (int fd = 0, end = getdtablesize(); fd < end; fd++) {
        if (is_bound_to(fd, name))
            return fd;
    }
    return -1;
}

static int lowest_free_fd(void)
{
    int fd = eventfd(0, EFD_CLOEXEC);
    if (fd >= 0)
        close(fd);
    return fd;
}

/* The provider crashes if an endpoint closes between accepting a connection and reading its first
 * bytes. With deferred accepts those bytes are always there, for ofi_ep_close to have read.
 * libfabric does not tell which socket listens, so it is found by its address. */
static int create_ep(struct ofi_fabric *fabric, struct fid_domain *domain, struct ofi_ep *ep)
{
    int likeliest = lowest_free_fd();
    struct ofi_name name = {.length = sizeof name.bytes};
    int status = fi_endpoint(domain, fabric->info, &ep->fid_ep, NULL);
    if (!status)
        status = fi_getname(&ep->fid_ep->fid, name.bytes, &name.length);
    if (status)
        return status;
    int seconds = SILENT_CONNECTION_SECONDS;
    ep->listener = find_socket(&name, likeliest);
    setsockopt(ep->listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, &seconds, sizeof seconds);
    return 0;
}

static const struct ofi_provider provider = {.streams = true, .create_ep = create_ep};

/* NULL unless the provider itself serves it: tcp;ofi_rxm crashes when an endpoint is closed during
 * an incoming write. */
static struct fi_info *find_native(const char *name, const struct nic_info *nic)
{
    struct fi_info *hints = ofi_hints(name);
    if (!hints)
        return NULL;
    struct sockaddr_storage source = {0};
    hints->src_addrlen =
        socket_address_to_system(&(struct socket_address){.ip = nic->subnet.address}, &source);
    hints->src_addr = alloc_copy(&source, hints->src_addrlen);
    hints->addr_format = source.ss_family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
    hints->domain_attr->mr_mode = 0;
    return ofi_find(hints, nic, NULL);
}

struct fabric *ofi_tcp_open(const struct nic_info *nic, struct error *why)
{
    if (!ofi_library_load(why))
        return NULL;
    const char *name = libfabric.version() < FI_VERSION(1, 18) ? "net" : "tcp";
    struct fi_info *info = find_native(name, nic);
    if (!info) {
        error_set(why, ERROR_NIC,
                  "libfabric's provider \"%s\" offers no reliable datagrams of its own on %s; "
                  "tcp;ofi_rxm is not used, as it crashes when closed during a write",
                  name, nic->name);
        return NULL;
    }
    struct ofi_fabric *fabric = ofi_fabric_open(&provider, info, nic, why);
    if (!fabric)
        return NULL;
    fabric->base.traits.order = ORDER_LL;
    return &fabric->base;
}
