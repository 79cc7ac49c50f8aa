/* One fi_endpoint, with its address vector. */
#include <sys/socket.h>

#include "daemon/fabric/ofi/objects.h"

enum {
    /* Address vectors grow past this as needed. */
    FIRST_PEERS = 16
};

static int create_port(struct ofi_queue *queue, struct ofi_port *port)
{
    struct ofi_fabric *fabric = queue->fabric;
    struct fi_av_attr attributes = {.type = FI_AV_TABLE, .count = FIRST_PEERS};
    int status = fi_av_open(queue->domain, &attributes, &port->av, NULL);
    if (!status)
        status = fabric->provider->create_port
                     ? fabric->provider->create_port(fabric, queue->domain, port)
                     : fi_endpoint(queue->domain, fabric->info, &port->ep, NULL);
    if (!status)
        status = fi_ep_bind(port->ep, &port->av->fid, 0);
    if (!status)
        status = fi_ep_bind(port->ep, &queue->cq->fid, FI_TRANSMIT | FI_RECV);
    if (!status && queue->eq)
        status = fi_ep_bind(port->ep, &queue->eq->fid, 0);
    if (!status)
        status = fi_enable(port->ep);
    port->name.length = sizeof port->name.bytes;
    return status ? status : fi_getname(&port->ep->fid, port->name.bytes, &port->name.length);
}

bool ofi_port_open(struct ofi_endpoint *endpoint, struct ofi_port *port, struct error *why)
{
    struct ofi_fabric *fabric = endpoint->queue->fabric;
    unsigned budget = fabric->provider->port_budget;
    if (!account_take(&endpoint->domain->ports, budget)) {
        error_set(why, ERROR_NIC, "%s has none of its %u queue pairs left", fabric->nic, budget);
        ledger_explain(&fabric->ports, why);
        return false;
    }
    *port = (struct ofi_port){.listener = -1};
    int status = create_port(endpoint->queue, port);
    if (ofi_check(status, fabric, "open an endpoint", why))
        return true;

    OFI_CLOSE(port->ep);
    OFI_CLOSE(port->av);
    *port = (struct ofi_port){0};
    account_return(&endpoint->domain->ports);
    if (budget && (status == -FI_ENOMEM || status == -FI_EINVAL)) {
        error_reword(why, "%s; other programs may have used up its queue pairs", why->text);
        ledger_explain(&fabric->ports, why);
    }
    return false;
}

void ofi_port_stop_accepting(const struct ofi_port *port)
{
    if (port->listener >= 0)
        shutdown(port->listener, SHUT_RD);
}

void ofi_port_close(struct ofi_endpoint *endpoint, struct ofi_port *port)
{
    if (!port->ep)
        return;
    /* A connection that was accepted but not yet read would point to the freed endpoint. So stop
     * accepting, and let the provider read those that it has. */
    if (port->listener >= 0) {
        ofi_port_stop_accepting(port);
        ofi_drain_completions(endpoint->queue);
    }
    OFI_CLOSE(port->ep);
    OFI_CLOSE(port->av);
    port->ep = NULL;
    port->av = NULL;
    ofi_drain_completions(endpoint->queue);
    LIST_EACH (struct ofi_operation, operation, &port->posted, member)
        ofi_operation_finish(operation, true);
    LIST_EACH (struct ofi_operation, operation, &endpoint->queue->spent, member) {
        if (operation->port == port)
            operation->port = NULL;
    }
    account_return(&endpoint->domain->ports);
}
