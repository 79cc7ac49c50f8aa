#include "client/ctl/environment.h"

#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/ask.h"
#include "client/ctl/platform.h"
#include "client/ctl/plugin.h"
#include "common/json.h"
#include "common/topology/sysfs.h"
#include "proto/paths.h"

enum {
    JOB_VARIABLES_MAX = 5
};

/* The names of the variables that were set. */
struct job_variables {
    const char *names[JOB_VARIABLES_MAX];
    unsigned count;
};

static void set(struct job_variables *variables, const char *name, const char *value)
{
    if (setenv(name, value, true) != 0)
        must(NULL);
    variables->names[variables->count++] = name;
}

/* Absolute, because the job may change its directory. */
static void set_runtime_dir(struct job_variables *variables, const char *directory)
{
    char here[PATH_MAX], absolute[PATH_MAX];
    if (strcmp(directory, DEFAULT_RUNTIME_DIR) == 0 &&
        strcmp(runtime_dir_from_environment(), DEFAULT_RUNTIME_DIR) == 0)
        return;
    if (*directory != '/' && getcwd(here, sizeof here))
        directory = sysfs_path(absolute, "%s/%s", here, directory);
    set(variables, "FERRY_RUNTIME_DIR", directory);
}

static bool set_library_path(struct job_variables *variables)
{
    const struct plugin_probe probe = plugin_probe(PLUGIN_FILE);
    const char *before = getenv("LD_LIBRARY_PATH");
    char directory[PATH_MAX], *joined;
    if (probe.loads)
        return true;
    if (!plugin_find_own(directory)) {
        complain("cannot load the plugin (%s); install it in " PREFIXED_LIBDIR
                 ", or add its directory to LD_LIBRARY_PATH",
                 probe.error.text);
        return false;
    }
    /* An empty item would put the current directory on the path. */
    if (asprintf(&joined, "%s%s%s", directory, before && *before ? ":" : "", before ? before : "") <
        0)
        joined = NULL;
    set(variables, "LD_LIBRARY_PATH", must(joined));
    free(joined);
    return true;
}

static bool set_all(struct job_variables *variables, const struct invocation *call)
{
    set(variables, "NCCL_NET_PLUGIN", PLUGIN_NAME);
    set(variables, "NCCL_NET", PLUGIN_NAME);
    set(variables, "NCCL_NET_PLUGIN_REF_COUNT", "1");
    set_runtime_dir(variables, call->runtime_dir);
    return set_library_path(variables);
}

bool set_job_environment(const struct invocation *call)
{
    return set_all(&(struct job_variables){0}, call);
}

static void print_export(const char *name, const char *value)
{
    static const char safe[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,@";
    const char *quote = value[strspn(value, safe)] ? "'" : "";
    char *plain = plain_copy(value);
    printf("export %s=%s", name, quote);
    for (const char *at = plain; *at; at++) {
        if (*at == '\'')
            fputs("'\\''", stdout);
        else
            putchar(*at);
    }
    puts(quote);
    free(plain);
}

static void print_remark(void *unused, const char *line)
{
    (void)unused;
    complain("%s", line);
}

/* On standard error, since the output is evaluated. Exported, they would follow the job to nodes of
 * other kinds. */
static void explain_platform(const struct invocation *call)
{
    struct answer answer;
    load_nccl_files();
    if (ask_report(call, QUERY(.status = true), &answer))
        platform_explain(answer.report->status->platform, print_remark, NULL);
    answer_free(&answer);
}

int command_env(const struct invocation *call)
{
    struct job_variables variables = {0};
    bool complete = set_all(&variables, call);
    json_object *object = call->json ? must(json_object_new_object()) : NULL;
    for (unsigned i = 0; i < variables.count; i++) {
        const char *name = variables.names[i], *value = must(getenv(name));
        if (object)
            json_put_text(object, name, value);
        else
            print_export(name, value);
    }
    if (object)
        json_print(object);
    explain_platform(call);
    return complete ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void load_file(const char *path)
{
    char line[2048];
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    while (fgets(line, sizeof line, file)) {
        char *equals = strchr(line, '=');
        line[strcspn(line, "\n")] = '\0';
        if (line[0] != '#' && equals) {
            *equals = '\0';
            setenv(line, equals + 1, false);
        }
    }
    fclose(file);
}

void load_nccl_files(void)
{
    char path[PATH_MAX];
    const char *chosen = getenv("NCCL_CONF_FILE");
    const struct passwd *user = getpwuid(getuid());
    if (chosen && *chosen)
        load_file(chosen);
    else if (user)
        load_file(sysfs_path(path, "%s/.nccl.conf", user->pw_dir));
    load_file("/etc/nccl.conf");
}
