#include "daemon/conn/offer.h"

#include <stdio.h>
#include <string.h>

#include "common/topology/pci_path.h"
#include "daemon/base/alloc.h"
#include "daemon/node/placement.h"

Ferry__Rail *rail_to_message(const struct rail *rail, struct rail_message *message)
{
    *message = (struct rail_message){FERRY__RAIL__INIT, FERRY__NIC_KEY__INIT};
    message->key.guid = rail->guid;
    message->key.port = rail->port;
    message->rail.key = &message->key;
    message->rail.name = (char *)rail->name;
    message->rail.ip =
        (ProtobufCBinaryData){sizeof rail->subnet.address, (uint8_t *)rail->subnet.address.bytes};
    message->rail.subnet_bits = rail->subnet.bits;
    message->rail.speed_mbps = rail->speed_mbps;
    message->rail.up = rail->up;
    message->rail.order = rail->order;
    return &message->rail;
}

static bool rail_from_message(const Ferry__Rail *message, struct rail *rail)
{
    if (!message || !message->key || message->ip.len != sizeof rail->subnet.address ||
        message->subnet_bits > 128 || message->order > ORDER_LL128)
        return false;
    *rail = (struct rail){.guid = message->key->guid,
                          .port = message->key->port,
                          .subnet.bits = (uint8_t)message->subnet_bits,
                          .speed_mbps = message->speed_mbps,
                          .order = message->order,
                          .up = message->up};
    snprintf(rail->name, sizeof rail->name, "%s", message->name);
    memcpy(&rail->subnet.address, message->ip.data, message->ip.len);
    return true;
}

struct rail rail_of_nic(const struct nic *nic)
{
    struct rail rail = {.guid = nic->info.guid,
                        .port = nic->info.port,
                        .subnet = nic->info.subnet,
                        .speed_mbps = nic->info.speed_mbps,
                        .order = nic_order(nic),
                        .up = nic->info.up};
    memcpy(rail.name, nic->info.name, sizeof rail.name);
    return rail;
}

static const char *path_to_gpus(const struct job *job, unsigned index)
{
    const struct nic *nic = &job->node->nics[index];
    const char *data_direct = nic->fabric->traits.data_direct_path;
    return job->uses_data_direct && *data_direct ? data_direct : nic->info.card_path;
}

/* NCCL chose GPUDirect and its protocols for the route from the GPU to the device's NIC. They hold
 * on another NIC behind the same switch. A route through the processor is as good as another
 * through it, but a virtual machine may hide the switch that makes LL128 safe. */
static bool is_as_near(const struct job *job, unsigned own, unsigned spare)
{
    const struct nic *nics = job->node->nics;
    const char *path = path_to_gpus(job, own);
    return pci_path_stays_in_switch(path, path_to_gpus(job, spare)) ||
           (job->order < ORDER_LL128 && !pci_path_has_switch(path) &&
            nics[own].info.numa_node == nics[spare].info.numa_node);
}

bool offer_may_use(const struct connection *connection, unsigned nic)
{
    const struct job *job = connection->job;
    const struct device *device = connection->device;
    if (!device)
        return true;
    for (unsigned i = 0; i < device->nic_count; i++)
        if (device->nics[i] == nic)
            return true;
    return !((job->refusing_nics | job->variables.unwanted_nics) >> nic & 1) &&
           (!job->uses_gpu_direct || is_as_near(job, device->nics[0], nic));
}

/* Spares are for repairs. A pairing that has never worked is a mistake to report. */
static bool takes_spares(const struct connection *connection)
{
    return (connection->sends ? connection->has_worked : connection->peer_has_worked) &&
           !connection->job->is_gauge;
}

bool offer_shuns(const struct connection *connection, unsigned nic)
{
    const struct node *node = connection->node;
    if (!node->nics[nic].drain.on || connection->probe)
        return !node_probes_nic(node, nic);
    for (unsigned other = 0; other < connection->job->nic_count; other++)
        if (nic_is_usable(&node->nics[other]) && node->nics[other].info.up &&
            offer_may_use(connection, other))
            return !connection->needs_drained_nic;
    return false;
}

void offer_own_rails(const struct connection *connection, struct rail_set *set,
                     unsigned nics[NICS_MAX])
{
    const struct node *node = connection->node;
    const unsigned *own = connection->probe ? &connection->probe->nic : connection->device->nics;
    uint64_t taken = 0;
    set->count = set->device_count = connection->probe ? 1 : connection->device->nic_count;
    for (unsigned i = 0; i < set->count; i++) {
        nics[i] = own[i];
        taken |= UINT64_C(1) << own[i];
    }
    bool with_spares = takes_spares(connection);
    for (unsigned nic = 0; with_spares && nic < connection->job->nic_count; nic++)
        if (!(taken >> nic & 1) && set->count < NICS_MAX)
            nics[set->count++] = nic;
    for (unsigned i = 0; i < set->count; i++) {
        set->rails[i] = rail_of_nic(&node->nics[nics[i]]);
        set->rails[i].up &= offer_may_use(connection, nics[i]);
        /* A new connection has no spares, so it leaves a drained NIC only once it has run. */
        if (with_spares || connection->probe)
            set->rails[i].up &= !offer_shuns(connection, nics[i]);
    }
}

static bool read_rails(const Ferry__Offer *offer, struct rail_set *set)
{
    if (!offer->device_rails || offer->device_rails > RAILS_MAX ||
        offer->device_rails > offer->n_rails || offer->n_rails > NICS_MAX ||
        !offer->lanes_per_rail || offer->order > ORDER_LL128)
        return false;
    set->count = (unsigned)offer->n_rails;
    set->device_count = offer->device_rails;
    for (unsigned i = 0; i < set->count; i++)
        if (!rail_from_message(offer->rails[i], &set->rails[i]))
            return false;
    return true;
}

static void read_avoided(const Ferry__Offer *offer, const struct rail_set *own,
                         uint64_t avoid[NICS_MAX])
{
    for (size_t i = 0; i < offer->n_avoid; i++) {
        const Ferry__Pair *pair = offer->avoid[i];
        const Ferry__NicKey *key = pair->receiver ? pair->receiver->key : NULL;
        for (unsigned r = 0; key && pair->sender_rail < NICS_MAX && r < own->count; r++)
            if (own->rails[r].guid == key->guid && own->rails[r].port == key->port)
                avoid[pair->sender_rail] |= UINT64_C(1) << r;
    }
}

static bool keeps_order(const struct rail_set *set, enum write_order order, struct error *why)
{
    for (unsigned i = 0; i < set->device_count; i++)
        if (set->rails[i].order < order)
            return failed(why, ERROR_MISMATCH,
                          "one of the jobs may use NCCL's %s protocol, but NIC %s keeps only %s "
                          "correct; set NCCL_PROTO=%s on every rank",
                          write_order_name(order), set->rails[i].name,
                          write_order_name(set->rails[i].order),
                          set->rails[i].order == ORDER_LL ? "^LL128" : "Simple");
    return true;
}

static bool differ_in_fabric(enum nic_kind senders, const char *senders_backend, enum nic_kind own,
                             const char *own_backend, struct error *why)
{
    return failed(why, ERROR_MISMATCH,
                  "the sender's node uses %s through %.48s, but the receiver's uses %s through %s; "
                  "give both the same nics.backend and kind of NIC",
                  nic_kind_name(senders), senders_backend, nic_kind_name(own), own_backend);
}

static bool has_same_fabric(const struct node *node, const Ferry__Offer *offer, struct error *why)
{
    const struct nic *nic = node->nics;
    return offer->fabric == nic->info.kind ||
           differ_in_fabric(offer->fabric, offer->backend, nic->info.kind,
                            nic->fabric->traits.backend, why);
}

bool offer_has_backend(const struct connection *connection, const char *backend, struct error *why)
{
    const char *offered = connection->plan->details->backend;
    enum nic_kind kind = connection->node->nics->info.kind;
    return strcmp(offered, backend) == 0 || differ_in_fabric(kind, offered, kind, backend, why);
}

static struct plan *plan_new(void)
{
    struct plan *plan = NEW(struct plan);
    plan->details = NEW(struct plan_details);
    return plan;
}

static unsigned fewest(unsigned a, unsigned b)
{
    return a < b ? a : b;
}

static bool reaches_by_subnet(const struct rail *rail, const struct rail_set *set)
{
    for (unsigned i = 0; i < set->device_count; i++)
        if (rails_share_subnet(rail, &set->rails[i]))
            return true;
    return false;
}

/* NCCL takes NICs of one name for one rail. If this node has that rail's subnet on another NIC, its
 * cables are swapped, and that NIC stands in. NICs of different names were crossed on purpose. */
static void follow_swapped_rails(const struct connection *connection, const struct rail_set *theirs,
                                 struct rail_set *own, unsigned nics[NICS_MAX])
{
    const struct node *node = connection->node;
    for (unsigned i = 0; connection->device && i < own->device_count && i < theirs->device_count;
         i++) {
        if (strcmp(own->rails[i].name, theirs->rails[i].name) != 0 ||
            reaches_by_subnet(&theirs->rails[i], own))
            continue;
        for (unsigned nic = 0; nic < connection->job->nic_count; nic++) {
            struct rail other = rail_of_nic(&node->nics[nic]);
            if (rails_share_subnet(&other, &theirs->rails[i]) && offer_may_use(connection, nic)) {
                own->rails[i] = other;
                nics[i] = nic;
                break;
            }
        }
    }
}

struct plan *offer_to_plan(const struct connection *connection, const Ferry__Offer *offer,
                           struct error *why)
{
    struct node *node = connection->node;
    struct rail_set theirs, own;
    unsigned nics[NICS_MAX];
    uint64_t avoid[NICS_MAX] = {0};
    struct pairing pairing;

    if (!read_rails(offer, &theirs)) {
        error_set(why, ERROR_PEER_USAGE, "the peer's offer is not valid");
        return NULL;
    }
    enum write_order order =
        connection->job->order > offer->order ? connection->job->order : offer->order;
    offer_own_rails(connection, &own, nics);
    follow_swapped_rails(connection, &theirs, &own, nics);
    if (!has_same_fabric(node, offer, why) || !keeps_order(&theirs, order, why) ||
        !keeps_order(&own, order, why))
        return NULL;
    read_avoided(offer, &own, avoid);
    /* Each node begins elsewhere, or all of a sender's peers would take its first spare. */
    own.turn = (uint16_t)node->incarnation + connection->spare_turn;
    if (!rails_pair(&theirs, &own, avoid, order, &pairing, why))
        return NULL;

    struct plan *plan = plan_new();
    plan->cookie = node_random(node);
    snprintf(plan->details->backend, sizeof plan->details->backend, "%s", offer->backend);
    plan->rail_count = pairing.count;
    plan->lane_count =
        pairing.count * fewest(fewest(offer->lanes_per_rail, LANES_MAX / pairing.count),
                               placement_lanes_per_rail(node));
    plan->details->missing_count = pairing.missing_count;
    plan->degraded = pairing.missing_count;
    for (unsigned i = 0; i < pairing.count + pairing.missing_count; i++) {
        bool used = i < pairing.count;
        struct pair pair = used ? pairing.pairs[i] : pairing.missing[i - pairing.count];
        *(used ? &plan->rails[i] : &plan->details->missing[i - pairing.count]) =
            (struct planned_rail){nics[pair.receiver], pair.sender, theirs.rails[pair.sender]};
    }
    return plan;
}

bool plan_take_lanes(struct plan *plan, Ferry__Lane *const *lanes, size_t count)
{
    if (count != plan->lane_count)
        return false;
    for (size_t i = 0; i < count; i++) {
        struct fabric_address *address = &plan->details->lanes[i].address;
        if (lanes[i]->id >= LANE_IDS || !lanes[i]->address.len ||
            lanes[i]->address.len > sizeof address->bytes)
            return false;
        plan->details->lanes[i].id = lanes[i]->id;
        address->length = (uint32_t)lanes[i]->address.len;
        address->options = lanes[i]->options;
        memcpy(address->bytes, lanes[i]->address.data, address->length);
    }
    plan->details->has_lanes = true;
    return true;
}

static bool read_pairs(const struct connection *connection, Ferry__Pair *const *pairs, size_t count,
                       struct planned_rail rails[RAILS_MAX])
{
    struct rail_set own;
    unsigned nics[NICS_MAX];
    offer_own_rails(connection, &own, nics);
    for (size_t i = 0; i < count; i++) {
        if (i >= RAILS_MAX || pairs[i]->sender_rail >= own.count ||
            !rail_from_message(pairs[i]->receiver, &rails[i].remote))
            return false;
        rails[i].nic = nics[pairs[i]->sender_rail];
    }
    return true;
}

struct plan *answer_to_plan(const struct connection *connection, const Ferry__Answer *answer)
{
    if (!answer->n_pairs || !answer->n_lanes || answer->n_lanes > LANES_MAX ||
        answer->n_lanes % answer->n_pairs)
        return NULL;
    struct plan *plan = plan_new();
    plan->cookie = answer->cookie;
    plan->delivered = answer->delivered;
    plan->rail_count = (unsigned)answer->n_pairs;
    plan->lane_count = (unsigned)answer->n_lanes;
    plan->details->missing_count = (unsigned)answer->n_missing;
    plan->degraded = answer->n_missing;
    if (read_pairs(connection, answer->pairs, answer->n_pairs, plan->rails) &&
        read_pairs(connection, answer->missing, answer->n_missing, plan->details->missing) &&
        plan_take_lanes(plan, answer->lanes, answer->n_lanes))
        return plan;
    plan_free(plan);
    return NULL;
}
