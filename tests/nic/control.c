#include "tests/nic/control.h"

#include <errno.h>
#include <fnmatch.h>
#include <json.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "tests/nic/bus/message.h"
#include "tests/nic/launch.h"
#include "tests/nic/view.h"

enum {
    WORDS_MAX = 140,
    NODES_MAX = 64,
};

__attribute__((noreturn, format(printf, 1, 2))) static void give_up(const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    _assert_true(false, text, __FILE__, __LINE__);
    abort();
}

/* The caller frees the answer. */
static void *ask(enum command command, const char *target, const char *text, size_t *size)
{
    struct message message = {.command = command};
    void *answer = NULL;
    snprintf(message.target, sizeof message.target, "%s", target);
    snprintf(message.text, sizeof message.text, "%s", text);
    int error = message_ask(&message, NULL, size ? &answer : NULL, size);
    if (error)
        give_up("emulated NIC: %s", error == EINVAL ? message.text : "no fabric answers");
    return answer;
}

void emu_start(const char *machine, const char *options)
{
    char copy[2048], *rest = copy;
    const char *words[WORDS_MAX + 2] = {FABRIC_PROGRAM, machine};
    snprintf(copy, sizeof copy, "%s", options ?: "");
    for (const char **word = words + 2; word < words + WORDS_MAX && rest;)
        if (*(*word = strsep(&rest, " ")))
            word++;
        else
            *word = NULL;
    /* A test that failed may have left its fabric. */
    launch_end();
    if (emu_running() || !launch_fabric((char **)words))
        give_up("cannot start an emulated fabric%s", emu_running() ? " within another" : "");
    emu_select(0);
}

void emu_stop(void)
{
    const char *violations = emu_take_violations();
    launch_end();
    if (*violations)
        give_up("the verbs were misused:\n%s", violations);
}

bool emu_running(void)
{
    return getenv(FABRIC_VARIABLE);
}

void emu_select(unsigned node)
{
    struct error why;
    if (!view_select(node, &why))
        give_up("%s", why.text);
}

static const char *node_path(char paths[NODES_MAX][96], unsigned node, const char *name)
{
    if (!emu_running() || node >= NODES_MAX)
        give_up("there is no emulated node %u", node);
    snprintf(paths[node], sizeof *paths, "%s/%u/%s", getenv(FABRIC_VARIABLE), node, name);
    return paths[node];
}

const char *emu_sysfs(unsigned node)
{
    static char paths[NODES_MAX][96];
    return node_path(paths, node, "sys");
}

const char *emu_devices(unsigned node)
{
    static char paths[NODES_MAX][96];
    return node_path(paths, node, "dev/infiniband");
}

const char *emu_cannot_enter(void)
{
    int status = 1;
    pid_t child = fork();
    if (child == 0)
        _exit(unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
              mount("tmpfs", "/sys", "tmpfs", 0, NULL));
    if (child > 0)
        waitpid(child, &status, 0);
    return status ? "the emulated NIC needs root and mount namespaces" : NULL;
}

void emu_enter(unsigned node)
{
    struct error why;
    if (!view_enter(node, &why))
        give_up("%s", why.text);
}

void emu_set(const char *target, const char *format, ...)
{
    char settings[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(settings, sizeof settings, format, arguments);
    va_end(arguments);
    free(ask(APPLY_SETTINGS, target, settings, NULL));
}

/* Adds up the numbers at every path that matches the patterns, which end with NULL. */
static uint64_t sum(json_object *object, const char *const *patterns, bool *any)
{
    uint64_t total = 0;
    if (!*patterns)
        return json_object_get_int64(object);
    json_object_object_foreach(object, name, member)
    {
        if (fnmatch(*patterns, name, FNM_EXTMATCH) != 0)
            continue;
        any[0] = true;
        total += sum(member, patterns + 1, any + 1);
    }
    return total;
}

/* The pattern at `must_match` has to name something, so that a slip does not read as zero. */
static uint64_t sum_counters(const char *target, const char *const *patterns, unsigned must_match)
{
    size_t size;
    bool any[4] = {0};
    char *text = ask(REPORT_COUNTERS, target, "", &size);
    json_object *all = json_tokener_parse(text);
    uint64_t total = sum(all, patterns, any);
    json_object_put(all);
    free(text);
    if (!any[must_match])
        give_up("the emulated NIC does not count %s", patterns[must_match]);
    return total;
}

uint64_t emu_count(const char *target, const char *counter)
{
    return sum_counters(target, (const char *[]){"*", counter, NULL}, 1);
}

uint64_t emu_commands(const char *target, const char *command, const char *thread)
{
    return sum_counters(target, (const char *[]){"*", "commands", command, thread, NULL}, 2);
}

const char *emu_take_violations(void)
{
    static char *lines;
    size_t size;
    free(lines);
    lines = NULL;
    return lines = ask(TAKE_VIOLATIONS, "", "", &size);
}

static unsigned fetch(enum command command, const char *target, void *entries, unsigned capacity,
                      size_t entry_size)
{
    size_t size;
    void *all = ask(command, target, "", &size);
    if (capacity)
        memcpy(entries, all, MIN(size, capacity * entry_size));
    free(all);
    return size / entry_size;
}

unsigned emu_qps(const char *target, struct emu_qp *qps, unsigned capacity)
{
    return fetch(REPORT_QPS, target, qps, capacity, sizeof *qps);
}

unsigned emu_mrs(const char *target, struct emu_mr *mrs, unsigned capacity)
{
    return fetch(REPORT_MRS, target, mrs, capacity, sizeof *mrs);
}

int emu_dmabuf(unsigned gpu, size_t size)
{
    char name[64];
    snprintf(name, sizeof name, PLAIN_DMABUF_NAME "%u", gpu);
    int fd = memfd_create(name, MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, (off_t)size) != 0)
        give_up("cannot make a dma-buf: %s", strerror(errno));
    return fd;
}
