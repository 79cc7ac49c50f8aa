/* doctor: PCIe links that are narrower or slower than they could be. */
#include <string.h>

#include "client/ctl/doctor.h"
#include "client/ctl/gdr.h"

struct link_check {
    struct doctor *doctor;
    /* A switch is on the way to several devices, and is named once. */
    struct words named;
    unsigned good;
};

static const struct pci_function *parent_of(const struct pci_tree *tree,
                                            const struct pci_function *function)
{
    struct words path = words("%s", function->location.path);
    char *slash = strrchr(path.text, '/');
    if (!slash)
        return NULL;
    *slash = '\0';
    return pci_tree_find(tree, basename(path.text));
}

static unsigned least(unsigned own, unsigned others)
{
    return others && others < own ? others : own;
}

static struct words in_words(struct pci_link link)
{
    return words("x%u at %g GT/s", link.width, link.speed / 1000.0);
}

/* An idle GPU slows its link to save power, so only its width counts. */
static bool is_degraded(struct link_check *check, const struct pci_function *function,
                        const struct pci_function *port, const char *whose, bool may_idle)
{
    struct pci_link best = function->best_link, now = function->link;
    if (port)
        best = (struct pci_link){least(best.width, port->best_link.width),
                                 least(best.speed, port->best_link.speed)};
    if (!now.width || (now.width >= best.width && (may_idle || now.speed >= best.speed))) {
        check->good += now.width > 0;
        return false;
    }
    if (!strstr(check->named.text, function->location.address))
        find(check->doctor, LEVEL_WARNING,
             "reseat the card or its riser, and check the slot's settings in the firmware",
             "the PCIe link of %s, %s, runs %s, but could run %s", function->location.address,
             whose, in_words(now).text, in_words(best).text);
    words_add(&check->named, " ", function->location.address);
    return true;
}

/* Every second function on the way up is the lower end of a link. */
static bool check_way_up(struct link_check *check, const struct pci_function *device,
                         const char *name)
{
    const struct pci_tree *tree = &check->doctor->node.pci;
    bool degraded = false;
    for (const struct pci_function *at = device, *port; at;
         at = port ? parent_of(tree, port) : NULL) {
        port = parent_of(tree, at);
        degraded |=
            is_degraded(check, at, port,
                        at == device ? name : words("a switch above %s", name).text, at->is_gpu);
    }
    return degraded;
}

static void check_port(struct link_check *check, const struct rdma_port *port)
{
    const struct pci_function *card = pci_tree_find(&check->doctor->node.pci, port->card.address);
    if (!card || check_way_up(check, card, port->name) || !card->link.width)
        return;
    /* A card that has less than it can take, and than its port needs, is in the wrong slot. */
    if (card->link.width * card->link.speed < port->speed_mbps &&
        card->link.width * card->link.speed < card->best_link.width * card->best_link.speed)
        find(check->doctor, LEVEL_WARNING, "move the card to a faster slot",
             "the slot of %s gives it only %s, which is too little for its port's %s", port->name,
             in_words(card->link).text, as_bit_rate(port->speed_mbps * 1e6).text);
}

void check_pci_links(struct doctor *doctor)
{
    const struct node *node = &doctor->node;
    struct link_check check = {.doctor = doctor};
    for (unsigned i = 0; i < node->topology.port_count; i++)
        if (gdr_may_carry(node, &node->topology.ports[i]))
            check_port(&check, &node->topology.ports[i]);
    for (unsigned i = 0; i < node->pci.count; i++)
        if (node->pci.functions[i].is_gpu)
            check_way_up(&check, &node->pci.functions[i], "a GPU");
    if (check.good && !*check.named.text)
        pass(doctor,
             "the PCIe links of the GPUs and NICs run as wide and fast as both their ends can");
}
