#include "client/ctl/doctor.h"

#include <unistd.h>

#include "client/ctl/environment.h"

/* Each takes in those before it. */
enum scope {
    /* It can judge a copy of /sys. */
    OF_HARDWARE,
    OF_NODE,
    OF_JOBS,
};

static const struct {
    const char *name;
    check_function *run;
    enum scope scope;
} checks[] = {
    {"daemon", check_daemon, OF_NODE},
    {"plugin", check_plugin, OF_JOBS},
    {"variables", check_variables, OF_JOBS},
    {"platform", check_platform, OF_JOBS},
    {"memory", check_memory, OF_NODE},
    {"nics", check_nics, OF_HARDWARE},
    {"gpu", check_gpu_mechanisms, OF_HARDWARE},
    {"pci", check_gpu_routes, OF_HARDWARE},
    {"pci", check_pci_links, OF_HARDWARE},
    {"one-sided", check_one_sided, OF_JOBS},
    {"jobs", check_jobs, OF_JOBS},
};

int command_doctor(const struct invocation *call)
{
    struct doctor doctor = {.call = call};
    if (!node_read(&doctor.node, call, true))
        return EXIT_FAILURE;
    enum scope scope = call->sysfs ? OF_HARDWARE : call->node_only ? OF_NODE : OF_JOBS;
    /* The checks of the hardware also heed what NCCL would be told. */
    if (call->node_only)
        environ = NULL;
    if (scope == OF_JOBS)
        load_nccl_files();
    node_read_topo_file(&doctor.node, call);
    json_object *all = call->json ? must(json_object_new_object()) : NULL;
    if (all)
        doctor.findings = json_put_array(all, "findings");
    for (size_t i = 0; i < sizeof checks / sizeof *checks; i++) {
        doctor.check = checks[i].name;
        if (checks[i].scope <= scope)
            checks[i].run(&doctor);
    }
    node_free(&doctor.node);

    bool healthy = !doctor.counts[LEVEL_ERROR] && !doctor.counts[LEVEL_WARNING];
    if (all) {
        json_put_bool(all, "ok", healthy);
        json_print(all);
    } else {
        say("%s, %s", as_count(doctor.counts[LEVEL_ERROR], "error").text,
            as_count(doctor.counts[LEVEL_WARNING], "warning").text);
    }
    return healthy ? EXIT_SUCCESS : EXIT_FAILURE;
}
