#include "client/ctl/doctor.h"

#include "client/ctl/environment.h"

static const struct {
    const char *name;
    check_function *run;
    /* It can judge a copy of /sys. */
    bool of_hardware;
} checks[] = {
    {"daemon", check_daemon, false},       {"plugin", check_plugin, false},
    {"variables", check_variables, false}, {"platform", check_platform, false},
    {"memory", check_memory, false},       {"nics", check_nics, true},
    {"gpu", check_gpu_mechanisms, true},   {"pci", check_gpu_routes, true},
    {"pci", check_pci_links, true},        {"jobs", check_jobs, false},
};

int command_doctor(const struct invocation *call)
{
    struct doctor doctor = {.call = call};
    if (!node_read(&doctor.node, call, true))
        return EXIT_FAILURE;
    if (!call->sysfs)
        load_nccl_files();
    node_read_topo_file(&doctor.node, call);
    json_object *all = call->json ? must(json_object_new_object()) : NULL;
    if (all)
        doctor.findings = json_put_array(all, "findings");
    for (size_t i = 0; i < sizeof checks / sizeof *checks; i++) {
        doctor.check = checks[i].name;
        if (checks[i].of_hardware || !call->sysfs)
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
