/* snapshot: copies the files of /sys that common/topology reads, in the same layout, and saves
 * what the daemon says beside them. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/ctl/environment.h"
#include "client/ctl/message_json.h"
#include "client/ctl/node.h"
#include "client/ctl/recall.h"
#include "common/json.h"
#include "common/topology/address.h"
#include "common/topology/sysfs.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Paths given to its functions are relative to both directories. */
struct copy {
    const char *from, *to;
    unsigned files;
    /* The first failure. */
    struct words error;
};

static void check(struct copy *copy, bool ok, const char *path)
{
    if (!ok && !copy->error.text[0])
        copy->error = words("cannot write %s: %s", path, strerror(errno));
}

/* Makes the directories above it. */
static char *destination(const struct copy *copy, const char *relative, char path[PATH_MAX])
{
    sysfs_path(path, "%s/%s", copy->to, relative);
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
    return path;
}

static void append(struct copy *copy, const char *relative, const void *bytes, size_t size)
{
    char path[PATH_MAX];
    copy->files += !sysfs_exists(copy->to, relative);
    FILE *file = fopen(destination(copy, relative, path), "ae");
    check(copy, file && fwrite(bytes, 1, size, file) == size, path);
    if (file)
        check(copy, fclose(file) == 0, path);
}

static void append_line(struct copy *copy, const char *relative, const char *line)
{
    append(copy, relative, words("%s\n", line).text, strlen(line) + 1);
}

static void copy_files(struct copy *copy, const char *directory, const char *const *names)
{
    for (; *names; names++) {
        char relative[PATH_MAX], bytes[PCI_CONFIG_SIZE];
        sysfs_path(relative, "%s/%s", directory, *names);
        size_t size = sysfs_bytes(copy->from, relative, bytes, sizeof bytes);
        if (size && !sysfs_exists(copy->to, relative))
            append(copy, relative, bytes, size);
    }
}

static const char *without_root(const struct pci_location *location)
{
    return location->path + strlen(SYSFS_ROOT "/");
}

static void copy_function(struct copy *copy, const struct pci_function *function)
{
    if (!function->location.path[0])
        return;
    const char *directory = without_root(&function->location);
    copy_files(copy, directory,
               NAMES("class", "vendor", "device", "subsystem_vendor", "subsystem_device",
                     "numa_node", "uevent", "current_link_width", "current_link_speed",
                     "max_link_width", "max_link_speed"));
    if (function->may_be_bridge)
        copy_files(copy, directory, NAMES("config"));
}

/* The file under the function ties the two together if the link is lost on its way to a report. */
static void link_device(struct copy *copy, const char *class, const char *name,
                        const struct pci_location *pci)
{
    char link[PATH_MAX];
    const struct words entry = words("class/%s/%s/device", class, name);
    if (!pci->path[0] || sysfs_exists(copy->to, entry.text))
        return;
    append_line(copy, words("%s/%s/%s/name", without_root(pci), class, name).text, name);
    destination(copy, entry.text, link);
    check(copy, symlink(words("../../../%s", without_root(pci)).text, link) == 0, link);
}

static void copy_port(struct copy *copy, const struct rdma_port *port)
{
    const struct words device = words("class/infiniband/%s", port->device);
    const struct words directory = words("%s/ports/%u", device.text, port->number);
    link_device(copy, "infiniband", port->device, &port->pci);
    copy_files(copy, device.text,
               NAMES("node_guid", "node_type", "parent", "fw_ver", "device/uevent", "device/vendor",
                     "device/numa_node"));
    if (*port->parent.path && *port->pci.path) {
        char link[PATH_MAX];
        destination(copy, words("%s/physfn", without_root(&port->pci)).text, link);
        check(copy,
              symlink(words("../%s", port->parent.address).text, link) == 0 || errno == EEXIST,
              link);
    }
    /* The real one has serial numbers. */
    if (*port->pci.path && port->kind == NIC_INFINIBAND)
        append_line(copy, words("%s/vpd", without_root(&port->pci)).text,
                    port->manages_nvswitch ? NVSWITCH_MARK : "-");
    copy_files(copy, directory.text, NAMES("state", "phys_state", "rate", "link_layer", "lid"));
    for (unsigned i = 0; i < port->gids.count; i++) {
        int slot = port->gids.entries[i].index;
        copy_files(copy, directory.text,
                   NAMES(words("gids/%d", slot).text, words("gid_attrs/types/%d", slot).text,
                         words("gid_attrs/ndevs/%d", slot).text));
    }
    for (unsigned slot = 0; slot < port->pkeys.count; slot++)
        if (port->pkeys.keys[slot])
            copy_files(copy, directory.text, NAMES(words("pkeys/%u", slot).text));
    if (!strchr(port->gids.own_interface, '/'))
        copy_files(copy, device.text,
                   NAMES(words("device/net/%s/dev_port", port->gids.own_interface).text));
}

static void copy_interface(struct copy *copy, const struct net_interface *interface)
{
    const struct words directory = words("class/net/%s", interface->name);
    if (!interface->is_usb)
        link_device(copy, "net", interface->name, &interface->pci);
    append_line(copy, words("%s/operstate", directory.text).text, interface->up ? "up" : "down");
    copy_files(copy, directory.text,
               NAMES("flags", "address", "speed", "mtu", "type", "tun_flags"));
    if (interface->is_usb)
        append_line(copy, words("%s/device/uevent", directory.text).text, "DEVTYPE=usb_interface");
    if (interface->has_default_route)
        append_line(copy, TOPOLOGY_ROUTE_FILE, interface->name);
    for (unsigned i = 0; i < interface->address_count; i++) {
        char text[IP_TEXT_SIZE];
        const struct subnet *subnet = &interface->addresses[i];
        append_line(copy, TOPOLOGY_ADDRESS_FILE,
                    words("%s %s/%d", interface->name, ip_format(&subnet->address, text),
                          subnet->bits - (ip_is_v4(&subnet->address) ? 96 : 0))
                        .text);
    }
}

static void copy_node(struct copy *copy, const struct node *node)
{
    append_line(copy, SNAPSHOT_FILE, words("%d\nferryctl " FERRY_VERSION, SNAPSHOT_FORMAT).text);
    for (unsigned i = 0; i < node->pci.count; i++)
        copy_function(copy, &node->pci.functions[i]);
    for (unsigned i = 0; i < node->topology.port_count; i++)
        copy_port(copy, &node->topology.ports[i]);
    for (unsigned i = 0; i < node->topology.interface_count; i++)
        copy_interface(copy, &node->topology.interfaces[i]);
    for (unsigned i = 0; i < node->pci.links.count; i++)
        append_line(copy,
                    words(SWITCH_LINKS_DIRECTORY "/%s/%s", node->pci.links.pairs[i][0],
                          node->pci.links.pairs[i][1])
                        .text,
                    "");
    if (node->pci.file)
        append(copy, SNAPSHOT_TOPO_FILE, node->topo.for_nccl, strlen(node->topo.for_nccl));
    copy_files(copy, "module",
               NAMES("nvidia/version", "nvidia_peermem/version", "nv_peer_mem/version"));
}

static void save_json(struct copy *copy, const char *name, json_object *object)
{
    const char *text = json_object_to_json_string_ext(object, JSON_C_TO_STRING_PRETTY);
    append(copy, words("ferryd/%s.json", name).text, text, strlen(text));
    json_object_put(object);
}

/* Whatever this user may ask for. */
static void copy_daemon(struct copy *copy, const struct invocation *call)
{
    struct answer now;
    struct recollection found;
    if (!ask_report(call,
                    QUERY(.status = true, .nics = true, .stats = true, .connections = true,
                          .settings = true),
                    &now)) {
        answer_free(&now);
        return;
    }
    for (const char *const *part = NAMES("status", "settings", "nics", "stats", "connections");
         *part; part++)
        save_json(copy, *part, json_from_field(&now.report->base, *part));
    answer_free(&now);
    if (recall_jobs(call, false, &found))
        save_json(copy, "jobs", json_from_field(&found.report.base, "jobs"));
    recollection_free(&found);
    if (recall_events(call, &found))
        save_json(copy, "events", json_from_field(&found.report.base, "events"));
    recollection_free(&found);
}

int command_snapshot(const struct invocation *call)
{
    const char *target = call->arguments[0];
    if (!*target)
        return complain("a directory's name cannot be empty"), EXIT_USAGE;
    struct sysfs_listing existing = sysfs_list(target, ".");
    bool occupied = existing.count > 0;
    sysfs_listing_free(&existing);
    if (occupied)
        return fail("%s is not empty; name a new directory", target);

    struct node node;
    if (!node_read(&node, call, true))
        return EXIT_FAILURE;
    if (!call->sysfs)
        load_nccl_files();
    node_read_topo_file(&node, call);
    struct copy copy = {.from = node.root, .to = target};
    copy_node(&copy, &node);
    node_free(&node);
    if (!call->sysfs)
        copy_daemon(&copy, call);
    if (copy.error.text[0])
        return fail("%s", copy.error.text);

    if (call->json) {
        json_object *object = must(json_object_new_object());
        json_put_text(object, "directory", target);
        json_put_number(object, "format", SNAPSHOT_FORMAT);
        json_put_number(object, "files", copy.files);
        json_print(object);
    } else {
        say("Saved %s in %s, with this node's IP and hardware addresses. Read it with --sysfs.",
            as_count(copy.files, "file").text, target);
    }
    if (!call->sysfs && geteuid() != 0)
        complain("ACS settings are left out: only root can read them");
    return EXIT_SUCCESS;
}
