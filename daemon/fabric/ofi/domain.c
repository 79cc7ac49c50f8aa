/* Accounting for the ports of a NIC that can hold only so many. */
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/ofi/objects.h"

enum {
    HOLDERS_NAMED = 4
};

struct fabric_domain *ofi_domain_open(struct fabric *base, const char *holder, struct reason *why)
{
    (void)why;
    struct ofi_fabric *fabric = OFI_FABRIC(base);
    struct ofi_domain *domain = NEW(struct ofi_domain);
    domain->base.fabric = base;
    snprintf(domain->holder, sizeof domain->holder, "%s", holder);
    pthread_mutex_lock(&fabric->lock);
    list_append(&fabric->domains, &domain->in_fabric);
    pthread_mutex_unlock(&fabric->lock);
    return &domain->base;
}

void ofi_domain_close(struct fabric_domain *base)
{
    struct ofi_fabric *fabric = OFI_FABRIC(base->fabric);
    struct ofi_domain *domain = OFI_DOMAIN(base);
    pthread_mutex_lock(&fabric->lock);
    list_remove(&domain->in_fabric);
    pthread_mutex_unlock(&fabric->lock);
    free(domain);
}

static struct ofi_domain *largest_holder(struct list *domains)
{
    struct ofi_domain *largest = NULL;
    LIST_EACH (struct ofi_domain, domain, domains, in_fabric) {
        if (domain->ports > (largest ? largest->ports : 0))
            largest = domain;
    }
    return largest;
}

void ofi_name_port_holders(struct ofi_fabric *fabric, struct reason *why)
{
    struct list named = {0};
    pthread_mutex_lock(&fabric->lock);
    unsigned left = fabric->ports;
    reason_set(why, "%s; ferryd holds %u", why->text, left);
    for (int i = 0; i < HOLDERS_NAMED && left; i++) {
        struct ofi_domain *domain = largest_holder(&fabric->domains);
        reason_set(why, "%s%s %u for %s", why->text, i ? "," : ":", domain->ports, domain->holder);
        left -= domain->ports;
        list_remove(&domain->in_fabric);
        list_append(&named, &domain->in_fabric);
    }
    while (!list_is_empty(&named))
        list_append(&fabric->domains, list_pop(&named));
    pthread_mutex_unlock(&fabric->lock);
    if (left)
        reason_set(why, "%s, %u for others", why->text, left);
}

bool ofi_domain_take_port(struct ofi_domain *domain, struct reason *why)
{
    struct ofi_fabric *fabric = OFI_FABRIC(domain->base.fabric);
    unsigned budget = fabric->provider->port_budget;
    pthread_mutex_lock(&fabric->lock);
    bool fits = !budget || fabric->ports < budget;
    fabric->ports += fits;
    domain->ports += fits;
    pthread_mutex_unlock(&fabric->lock);
    if (!fits) {
        reason_set(why, "%s has no queue pair left of its %u", fabric->nic, budget);
        ofi_name_port_holders(fabric, why);
    }
    return fits;
}

void ofi_domain_return_port(struct ofi_domain *domain)
{
    struct ofi_fabric *fabric = OFI_FABRIC(domain->base.fabric);
    pthread_mutex_lock(&fabric->lock);
    fabric->ports--;
    domain->ports--;
    pthread_mutex_unlock(&fabric->lock);
}
