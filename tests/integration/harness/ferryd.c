#include "tests/integration/harness/ferryd.h"

#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/frame.h"
#include "proto/paths.h"

enum {
    FERRYDS_MAX = 16
};

/* A place is free while its `dir` is empty. */
static struct ferryd all[FERRYDS_MAX];
/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `each`. */
#define EACH_FERRYD(each) for (struct ferryd *each = all; (each) < all + FERRYDS_MAX; (each)++)

bool ferryd_on_tcp(void)
{
    return !getenv("FERRY_TEST_NEAR") && !emu_running();
}

void ferryd_set(struct ferryd *ferryd, const char *setting)
{
    unsigned count = 0;
    while (ferryd->settings[count])
        count++;
    CHECK(count < FERRYD_SETTINGS_MAX);
    ferryd->settings[count] = setting;
}

struct ferryd *ferryd_new(enum side side, const char *const *settings)
{
    struct ferryd *ferryd = all;
    while (*ferryd->dir)
        CHECK(++ferryd < all + FERRYDS_MAX);
    *ferryd = (struct ferryd){.side = side, .config = "/dev/null", .dir = "/tmp/ferry-test-XXXXXX"};
    CHECK(mkdtemp(ferryd->dir) && chmod(ferryd->dir, 0755) == 0);
    while (*settings)
        ferryd_set(ferryd, *settings++);
    return ferryd;
}

static FILE *open_log(const struct ferryd *ferryd)
{
    char path[sizeof ferryd->dir + 8];
    snprintf(path, sizeof path, "%s/log", ferryd->dir);
    FILE *log = fopen(path, "a+e");
    CHECK(log);
    return log;
}

static const char **add_fabric(const char **argument, enum side side)
{
    static char include[256], backend[64];
    const char *nics = getenv(side == NEAR ? "FERRY_TEST_NEAR" : "FERRY_TEST_FAR");
    const char *chosen = getenv("FERRY_TEST_BACKEND");
    if (ferryd_on_tcp()) {
        *argument++ = "--loopback";
        return argument;
    }
    if (nics) {
        snprintf(include, sizeof include, "-onics.include=%s", nics);
        *argument++ = include;
    }
    *argument++ = "-opeers.listen=127.0.0.1:0";
    if (chosen) {
        snprintf(backend, sizeof backend, "-onics.backend=%s", chosen);
        *argument++ = backend;
    }
    return argument;
}

static void become_ferryd(const struct ferryd *ferryd)
{
    const char *arguments[2 * FERRYD_SETTINGS_MAX + 9] = {"ferryd", "--config", ferryd->config,
                                                          "--runtime-dir", ferryd->dir};
    const char **argument = add_fabric(arguments + 5, ferryd->side);
    for (const char *const *setting = ferryd->settings; *setting; setting++) {
        *argument++ = "-o";
        *argument++ = *setting;
    }
    for (const char *const *variable = ferryd->environment; *variable; variable++)
        putenv((char *)*variable);
    if (emu_running())
        emu_enter(ferryd->side);
    /* Opened first, since another user may not be able to reach the build directory. */
    int program =
        open(getenv("FERRY_TEST_FERRYD") ?: BUILD_ROOT "/daemon/ferryd", O_RDONLY | O_CLOEXEC);
    int log = fileno(open_log(ferryd));
    CHECK(dup2(log, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0);
    CHECK(!ferryd->user || chown(ferryd->dir, ferryd->user, ferryd->user) == 0);
    child_become(ferryd->user);
    fexecve(program, (char **)arguments, environ);
    FAIL("cannot run ferryd");
}

void ferryd_spawn(struct ferryd *ferryd)
{
    CHECK(!ferryd->pid);
    ferryd->pid = child_fork();
    if (!ferryd->pid)
        become_ferryd(ferryd);
}

static void forget_reply(struct ferryd *ferryd)
{
    if (ferryd->reply)
        ferry__reply__free_unpacked(ferryd->reply, NULL);
    ferryd->reply = NULL;
}

static bool ask(struct ferryd *ferryd)
{
    Ferry__Query query = FERRY__QUERY__INIT;
    query.status = query.nics = query.jobs = query.connections = query.stats = query.events = true;
    Ferry__Request request = FERRY__REQUEST__INIT;
    request.kind_case = FERRY__REQUEST__KIND_QUERY;
    request.query = &query;

    forget_reply(ferryd);
    struct pollfd socket = {frame_connect(ferryd->dir, ADMIN_SOCKET), POLLIN, 0};
    if (socket.fd < 0)
        return false;
    struct frame_writer writer = {0};
    struct frame_reader reader = {.type = &ferry__reply__descriptor, .max_length = FRAME_MAX_REPLY};
    if (frame_queue(&writer, &request.base, NULL, 0) && frame_flush(&writer, socket.fd))
        while (poll(&socket, 1, patience_ms()) > 0 && frame_read(&reader, socket.fd) == FRAME_AGAIN)
            continue;
    ferryd->reply = (Ferry__Reply *)reader.frame.message;
    reader.frame.message = NULL;
    frame_reader_clear(&reader);
    frame_writer_clear(&writer);
    close(socket.fd);
    return ferryd->reply && ferryd->reply->kind_case == FERRY__REPLY__KIND_REPORT;
}

struct ferryd *ferryd_start(struct ferryd *ferryd)
{
    int status;
    if (!ferryd->pid)
        ferryd_spawn(ferryd);
    AWAIT(child_has_ended(&ferryd->pid, &status) || ask(ferryd));
    if (!ferryd->pid)
        FAIL("ferryd ended with status %d: %s", status, ferryd_log(ferryd));
    return ferryd;
}

int ferryd_await_exit(struct ferryd *ferryd)
{
    int status;
    AWAIT(child_has_ended(&ferryd->pid, &status));
    return status;
}

void ferryd_stop(struct ferryd *ferryd)
{
    /* The test may have frozen it. */
    CHECK(ferryd->pid > 0 && kill(ferryd->pid, SIGCONT) == 0 && kill(ferryd->pid, SIGTERM) == 0);
    assert_int_equal(ferryd_await_exit(ferryd), 0);
}

void ferryd_kill(struct ferryd *ferryd)
{
    child_kill(&ferryd->pid);
}

void ferryd_freeze(struct ferryd *ferryd)
{
    CHECK(ferryd->pid > 0 && kill(ferryd->pid, SIGSTOP) == 0);
    CHECK(waitpid(ferryd->pid, NULL, WUNTRACED) == ferryd->pid);
}

const Ferry__Report *ferryd_report(struct ferryd *ferryd)
{
    CHECK(ask(ferryd));
    return ferryd->reply->report;
}

const Ferry__Stats *ferryd_stats(struct ferryd *ferryd)
{
    return ferryd_report(ferryd)->stats;
}

static bool is_idle(const Ferry__Report *report)
{
    return !report->status->jobs && !report->status->connections && !report->stats->registrations &&
           !report->stats->pinned_bytes && !report->stats->gpu_imports;
}

void ferryd_await_idle(struct ferryd *ferryd)
{
    AWAIT(is_idle(ferryd_report(ferryd)));
}

bool ferryd_has_loaded(const struct ferryd *ferryd, const char *library)
{
    char line[1024];
    bool found = false;
    snprintf(line, sizeof line, "/proc/%d/maps", ferryd->pid);
    FILE *maps = fopen(line, "re");
    CHECK(maps);
    while (fgets(line, sizeof line, maps))
        found |= strstr(line, library) != NULL;
    fclose(maps);
    return found;
}

const char *ferryd_log(struct ferryd *ferryd)
{
    size_t capacity = 0;
    FILE *log = open_log(ferryd);
    free(ferryd->log);
    ferryd->log = NULL;
    bool any = getdelim(&ferryd->log, &capacity, '\0', log) > 0;
    fclose(log);
    return any ? ferryd->log : "";
}

void ferryd_share_all(void)
{
    EACH_FERRYD (ferryd)
        ferryd->shared = *ferryd->dir;
}

void ferryd_stop_all(bool shared_too)
{
    EACH_FERRYD (ferryd)
        if (ferryd->pid && (shared_too || !ferryd->shared))
            ferryd_stop(ferryd);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void)about, (void)kind, (void)place;
    return remove(path);
}

void ferryd_remove_all(bool shared_too)
{
    EACH_FERRYD (ferryd) {
        if (!*ferryd->dir || (ferryd->shared && !shared_too))
            continue;
        ferryd_kill(ferryd);
        nftw(ferryd->dir, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
        forget_reply(ferryd);
        free(ferryd->log);
        *ferryd = (struct ferryd){0};
    }
}

void ferryd_print_logs(void)
{
    EACH_FERRYD (ferryd)
        if (*ferryd->dir)
            fprintf(stderr, "--- the %s ferryd in %s said:\n%s", ferryd->side ? "far" : "near",
                    ferryd->dir, ferryd_log(ferryd));
}
