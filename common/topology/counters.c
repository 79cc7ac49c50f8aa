#include "common/topology/counters.h"

#include <fnmatch.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/topology/sysfs.h"

struct known_counter {
    const char *file, *kind;
};

/* Under an RDMA port: InfiniBand's own, then mlx5's and EFA's. */
static const struct known_counter of_ports[] = {
    {"counters/symbol_error", "error"},
    {"counters/port_rcv_errors", "error"},
    {"counters/link_error_recovery", "error"},
    {"counters/local_link_integrity_errors", "error"},
    {"counters/port_xmit_discards", "congestion"},
    {"counters/port_xmit_wait", "pause"},
    {"hw_counters/rx_icrc_encapsulated", "error"},
    {"hw_counters/local_ack_timeout_err", "error"},
    {"hw_counters/packet_seq_err", "congestion"},
    {"hw_counters/roce_adp_retrans", "congestion"},
    {"hw_counters/np_ecn_marked_roce_packets", "congestion"},
    {"hw_counters/np_cnp_sent", "congestion"},
    {"hw_counters/rp_cnp_handled", "congestion"},
    {"hw_counters/impaired_remote_conn_events", "error"},
    {"hw_counters/retrans_pkts", "congestion"},
    {"hw_counters/rx_drops", "congestion"},
    {0},
};

static const struct known_counter of_interfaces[] = {
    {"statistics/rx_crc_errors", "error"},
    {"statistics/tx_carrier_errors", "error"},
    {"statistics/rx_missed_errors", "congestion"},
    {0},
};

/* Each driver has its own names for pause frames, with and without priorities. */
#define PAUSE_FRAMES "[rt]x_@(prio[0-7]_pause|pause_ctrl_phy|pause_frames|pfc_frames)"

static void add(struct nic_counters *counters, const char *name, const char *kind, uint64_t value)
{
    if (counters->count == NIC_COUNTERS_MAX)
        return;
    struct nic_counter *counter = &counters->items[counters->count++];
    *counter = (struct nic_counter){.kind = kind, .value = value};
    snprintf(counter->name, sizeof counter->name, "%s", name);
}

static void read_files(struct nic_counters *counters, const char *directory,
                       const struct known_counter *known)
{
    for (; known->file; known++) {
        char text[32], *end;
        sysfs_text(directory, known->file, text, sizeof text);
        uint64_t value = strtoull(text, &end, 10);
        if (end != text)
            add(counters, strchr(known->file, '/') + 1, known->kind, value);
    }
}

static bool ask_ethtool(int socket, const char *interface, void *request)
{
    struct ifreq call = {.ifr_data = request};
    snprintf(call.ifr_name, sizeof call.ifr_name, "%.15s", interface);
    return ioctl(socket, SIOCETHTOOL, &call) == 0;
}

/* The kernel fills in as many as there are by then, whatever it was told, so there is spare room.
 */
static void read_pauses(struct nic_counters *counters, const char *interface)
{
    struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    size_t room = ask_ethtool(fd, interface, &driver) && driver.n_stats
                      ? 4 * (size_t)driver.n_stats + 16384
                      : 0;
    struct ethtool_gstrings *names =
        room ? calloc(1, sizeof *names + room * ETH_GSTRING_LEN) : NULL;
    struct ethtool_stats *values =
        room ? calloc(1, sizeof *values + room * sizeof(uint64_t)) : NULL;
    if (names && values) {
        *names = (struct ethtool_gstrings){ETHTOOL_GSTRINGS, ETH_SS_STATS, driver.n_stats};
        *values = (struct ethtool_stats){ETHTOOL_GSTATS, driver.n_stats};
    }
    bool has_both = names && values && ask_ethtool(fd, interface, names) &&
                    ask_ethtool(fd, interface, values) && names->len == values->n_stats;
    for (size_t i = 0; has_both && i < names->len; i++) {
        char name[ETH_GSTRING_LEN + 1] = "";
        memcpy(name, names->data + i * ETH_GSTRING_LEN, ETH_GSTRING_LEN);
        if (fnmatch(PAUSE_FRAMES, name, FNM_EXTMATCH) == 0)
            add(counters, name, "pause", values->data[i]);
    }
    free(names);
    free(values);
    close(fd);
}

void nic_counters_read(struct nic_counters *counters, const struct nic_info *nic)
{
    char directory[PATH_MAX], interface[IF_NAMESIZE] = "";
    counters->count = 0;
    if (nic->kind == NIC_TCP) {
        snprintf(interface, sizeof interface, "%.15s", nic->device);
    } else {
        sysfs_path(directory, SYSFS_ROOT "/class/infiniband/%s/ports/%u", nic->device, nic->port);
        read_files(counters, directory, of_ports);
        if (nic->kind == NIC_ROCE)
            sysfs_text(directory, "gid_attrs/ndevs/0", interface, sizeof interface);
    }
    if (!*interface || strchr(interface, '/'))
        return;
    read_files(counters, sysfs_path(directory, SYSFS_ROOT "/class/net/%s", interface),
               of_interfaces);
    read_pauses(counters, interface);
}
