#include <stdio.h>

#include "client/ctl/environment.h"
#include "client/ctl/gdr.h"
#include "client/ctl/table.h"
#include "common/json.h"

/* GPU by GPU, with a pair for every port. */
struct matrix {
    struct gdr_pair *pairs;
    unsigned count, gpus, nics;
};

static struct matrix judge_all(const struct node *node)
{
    struct matrix matrix = {.nics = node->topology.port_count};
    for (unsigned i = 0; i < node->pci.count; i++)
        matrix.gpus += node->pci.functions[i].is_gpu;
    matrix.pairs = must(calloc(matrix.gpus * matrix.nics + 1, sizeof *matrix.pairs));
    for (unsigned i = 0; i < node->pci.count; i++)
        for (unsigned nic = 0; node->pci.functions[i].is_gpu && nic < matrix.nics; nic++)
            matrix.pairs[matrix.count++] =
                gdr_judge(node, &node->pci.functions[i], &node->topology.ports[nic]);
    return matrix;
}

static void print_grid(const struct matrix *matrix)
{
    struct table table = {0};
    const char **cells = must(calloc(matrix->nics + 1, sizeof *cells));
    struct words *texts = must(calloc(matrix->nics, sizeof *texts));
    cells[0] = "GPU";
    for (unsigned i = 0; i < matrix->nics; i++)
        cells[i + 1] = matrix->pairs[i].nic->name;
    table_add(&table, cells, matrix->nics + 1);
    for (const struct gdr_pair *row = matrix->pairs; row < matrix->pairs + matrix->count;
         row += matrix->nics) {
        cells[0] = row->gpu->location.address;
        for (unsigned i = 0; i < matrix->nics; i++) {
            texts[i] = words("%s%s", gdr_distance(&row[i]), row[i].used ? "*" : "");
            cells[i + 1] = texts[i].text;
        }
        table_add(&table, cells, matrix->nics + 1);
    }
    table_print(&table);
    free(texts);
    free(cells);
    say("* NCCL will use GPUDirect. Its limit is %s.", distance_name(gdr_level()));
}

static void print_pair(const struct gdr_pair *pair, bool gpu_is_served)
{
    struct words redirecting = gdr_bridges(&pair->route, ACS_REDIRECT);
    struct words unknown = gdr_bridges(&pair->route, ACS_UNKNOWN);
    say("  %s: GPUDirect is %s: %s", pair->nic->name, pair->used ? "on" : "off", pair->reason.text);
    say("    path: %s", pair->path.text);
    if (!pair->used && gpu_is_served && !pair->near_enough)
        say("    remedy: none needed, as this GPU has a nearer NIC (NCCL_NET_GDR_LEVEL=%s would "
            "turn it on)",
            distance_name(pair->route.distance));
    else if (!pair->used && *pair->remedy.text)
        say("    remedy: %s", pair->remedy.text);
    if (gpu_is_served && !pair->used)
        return;
    if (redirecting.text[0])
        say("    ACS redirects peer traffic at %s, which slows or breaks GPUDirect: " ACS_REMEDY,
            redirecting.text);
    if (unknown.text[0])
        say("    ACS is unknown at %s: only root can read it", unknown.text);
}

static void print_matrix(const struct matrix *matrix, const struct node *node)
{
    if (!matrix->count) {
        say("GPUDirect needs an NVIDIA GPU and an RDMA NIC; %s shows %s and %s.", node->root,
            as_count(matrix->gpus, "GPU").text, as_count(matrix->nics, "RDMA port").text);
        return;
    }
    print_grid(matrix);
    if (!node->daemon.report)
        say("This is by distance alone: no daemon has said that the NICs accept GPU memory.");
    if (node->pci.file)
        say("Devices are where %s places them.", node->topo_path.text);
    for (const struct gdr_pair *row = matrix->pairs; row < matrix->pairs + matrix->count;
         row += matrix->nics) {
        bool served = false;
        for (unsigned i = 0; i < matrix->nics; i++)
            served |= row[i].used;
        putchar('\n');
        say("GPU %s", row->gpu->location.address);
        for (unsigned i = 0; i < matrix->nics; i++)
            print_pair(&row[i], served);
    }
}

static void put_pair(json_object *object, const struct gdr_pair *pair)
{
    json_put_text(object, "gpu", pair->gpu->location.address);
    json_put_text(object, "nic", pair->nic->name);
    json_put_text(object, "distance", gdr_distance(pair));
    json_put_bool(object, "gpu_direct", pair->used);
    json_put_text(object, "path", pair->path.text);
    json_put_text(object, "reason", pair->reason.text);
    json_put_text(object, "remedy", pair->remedy.text);
    json_object *bridges = json_put_array(object, "bridges");
    for (unsigned i = 0; i < pair->route.bridge_count; i++) {
        json_object *bridge = json_append_object(bridges);
        json_put_text(bridge, "address", pair->route.bridges[i].address);
        json_put_text(bridge, "acs", acs_name(pair->route.bridges[i].acs));
    }
}

int command_explain_gdr(const struct invocation *call)
{
    struct node node;
    if (!node_read(&node, call, true))
        return EXIT_FAILURE;
    if (!call->sysfs)
        load_nccl_files();
    node_read_topo_file(&node, call);
    if (node.topo_fault.code)
        complain("%s%s", node.topo_fault.text,
                 node.topo_is_missing ? ", so NCCL goes on without it" : "");
    if (node.topo_fault.code && !node.topo_is_missing) {
        node_free(&node);
        return EXIT_FAILURE;
    }
    struct matrix matrix = judge_all(&node);
    if (call->json) {
        json_object *all = must(json_object_new_object());
        json_put_text(all, "level", distance_name(gdr_level()));
        json_put_text(all, "topology_file", node.pci.file ? node.topo_path.text : "");
        json_put_bool(all, "daemon_asked", node.daemon.report != NULL);
        json_object *pairs = json_put_array(all, "pairs");
        for (unsigned i = 0; i < matrix.count; i++)
            put_pair(json_append_object(pairs), &matrix.pairs[i]);
        json_print(all);
    } else {
        print_matrix(&matrix, &node);
    }
    free(matrix.pairs);
    node_free(&node);
    return EXIT_SUCCESS;
}
