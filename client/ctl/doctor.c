#include "client/ctl/doctor.h"

#include <stdarg.h>
#include <stdio.h>

#include "client/ctl/environment.h"

static const struct {
    const char *name;
    check_function *run;
    /* It can judge a copy of /sys. */
    bool of_hardware;
} checks[] = {
    {"daemon", check_daemon, false},
    {"plugin", check_plugin, false},
    {"variables", check_variables, false},
    {"memory", check_memory, false},
    {"nics", check_nics, true},
    {"gpu", check_gpu_mechanisms, true},
    {"pci", check_gpu_routes, true},
};

void find(struct doctor *doctor, enum level level, const char *remedy, const char *format, ...)
{
    static const char *const names[] = {"ok", "note", "warning", "error"};
    char cause[2 * sizeof(struct words)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);

    doctor->counts[level]++;
    if (doctor->findings) {
        json_object *finding = json_append_object(doctor->findings);
        json_put_text(finding, "check", doctor->check);
        json_put_text(finding, "level", names[level]);
        json_put_text(finding, "cause", cause);
        json_put_text(finding, "remedy", remedy);
        return;
    }
    say("%-8s %s: %s", names[level], doctor->check, cause);
    if (*remedy)
        say("%-8s remedy: %s", "", remedy);
}

int command_doctor(const struct invocation *call)
{
    struct doctor doctor = {.call = call};
    if (!node_read(&doctor.node, call, true))
        return EXIT_FAILURE;
    if (!call->sysfs)
        load_nccl_files();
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
