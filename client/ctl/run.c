/* run: starts a job in Ferry's environment, and afterwards says what was carried for it. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/ctl/ask.h"
#include "client/ctl/describe.h"
#include "client/ctl/environment.h"
#include "client/ctl/message_json.h"
#include "common/clock.h"

enum {
    /* As in a shell. */
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
    /* The daemon learns of a process's end a moment after its parent does. */
    SETTLE_TRIES = 20,
    SETTLE_MS = 25,
};

/* A terminal signals the whole process group, job included, but tells only a session's leader of a
 * hang-up. */
static bool job_has_it_already(const siginfo_t *signal)
{
    return signal->si_code == SI_KERNEL && !(signal->si_signo == SIGHUP && getsid(0) == getpid());
}

static int wait_and_forward(pid_t job, const sigset_t *signals)
{
    int status = 0;
    while (waitpid(job, &status, WNOHANG) == 0) {
        siginfo_t signal;
        if (sigwaitinfo(signals, &signal) > 0 && signal.si_signo != SIGCHLD &&
            !job_has_it_already(&signal))
            kill(job, signal.si_signo);
    }
    return WIFSIGNALED(status) ? EXIT_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}

/* False, with a shell's status for that, if the job could not be started. */
static bool run_job(char **command, int *status)
{
    static const int watched[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGABRT,
                                  SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD};
    sigset_t signals, before;
    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof watched / sizeof *watched; i++)
        sigaddset(&signals, watched[i]);
    /* Were it ignored, the job's status would be thrown away. */
    signal(SIGCHLD, SIG_DFL);
    /* They stay blocked, so that a late one cannot replace the job's status. */
    sigprocmask(SIG_BLOCK, &signals, &before);

    pid_t job;
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &before);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    int error = posix_spawnp(&job, command[0], NULL, &attributes, command, environ);
    posix_spawnattr_destroy(&attributes);
    if (error) {
        complain("cannot run %s: %s", command[0], strerror(error));
        *status = error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
        return false;
    }
    *status = wait_and_forward(job, &signals);
    return true;
}

struct carried {
    unsigned processes, running;
    Ferry__Traffic traffic;
    Ferry__Ways ways;
    const char *last_error;
};

static void add_job(struct carried *sum, const Ferry__Job *job)
{
    const Ferry__Traffic *traffic = traffic_or_none(job->traffic);
    sum->processes++;
    sum->running += job_is_running(job);
    sum->traffic.bytes_sent += traffic->bytes_sent;
    sum->traffic.bytes_received += traffic->bytes_received;
    sum->traffic.messages_sent += traffic->messages_sent;
    sum->traffic.messages_received += traffic->messages_received;
    if (*job->last_error)
        sum->last_error = job->last_error;
    if (!job->ways)
        return;
    sum->ways.host_mapped += job->ways->host_mapped;
    sum->ways.host_shadow += job->ways->host_shadow;
    sum->ways.gpu_dmabuf += job->ways->gpu_dmabuf;
    sum->ways.gpu_peermem += job->ways->gpu_peermem;
    sum->ways.gpu_staged += job->ways->gpu_staged;
}

static struct carried sum_jobs(const Ferry__Report *report, const char *tag)
{
    struct carried sum = {
        .traffic = FERRY__TRAFFIC__INIT, .ways = FERRY__WAYS__INIT, .last_error = ""};
    for (size_t i = 0; report && i < report->n_jobs; i++)
        if (strcmp(report->jobs[i]->tag, tag) == 0)
            add_job(&sum, report->jobs[i]);
    return sum;
}

static void print_summary(const struct carried *sum, const Ferry__Status *status,
                          uint64_t run_time_ms)
{
    const Ferry__Traffic *traffic = &sum->traffic;
    const struct words ways = describe_ways(&sum->ways);
    if (!sum->processes)
        complain("warning: Ferry carried nothing: no process of this job attached to the daemon. "
                 "If it uses NCCL, try `ferryctl run -- ferryctl doctor`");
    else if (!traffic->messages_sent && !traffic->messages_received && !traffic->bytes_sent &&
             !traffic->bytes_received)
        complain("warning: Ferry carried nothing, although the job attached. NCCL uses the network "
                 "only between nodes");
    else
        complain("Ferry sent %s and received %s over %s for %u process%s; registrations: %s",
                 as_bytes(traffic->bytes_sent).text, as_bytes(traffic->bytes_received).text,
                 status->fabric, sum->processes, sum->processes == 1 ? "" : "es",
                 or_dash(ways.text));
    if (*sum->last_error)
        complain("the job's last error: %s", sum->last_error);
    if (status->uptime_ms < run_time_ms)
        complain("the daemon started while the job ran; traffic before that is not counted");
    for (size_t i = 0; sum->processes && i < status->n_warnings; i++)
        complain("warning: %s", status->warnings[i]);
}

/* On standard error too, since standard output is the job's. */
static void print_json(const struct carried *sum, int exit_status, const char *error)
{
    json_object *object = must(json_object_new_object());
    json_put_number(object, "exit_status", exit_status);
    json_put_number(object, "processes", sum->processes);
    json_object_object_add(object, "traffic", json_from_message(&sum->traffic.base));
    json_object_object_add(object, "ways", json_from_message(&sum->ways.base));
    json_put_text(object, "error", error);
    fprintf(stderr, "%s\n", json_object_to_json_string_ext(object, JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(object);
}

static void report(const struct invocation *call, const char *tag, int exit_status,
                   uint64_t run_time_ms)
{
    struct answer answer;
    struct carried sum;
    for (int tries = 1;; tries++) {
        ask_report(call, QUERY(.status = true, .jobs = true), &answer);
        sum = sum_jobs(answer.report, tag);
        if (!sum.running || tries == SETTLE_TRIES)
            break;
        answer_free(&answer);
        clock_sleep_ms(SETTLE_MS);
    }
    if (call->json)
        print_json(&sum, exit_status, answer.report ? sum.last_error : answer.cause.text);
    else if (answer.report)
        print_summary(&sum, answer.report->status, run_time_ms);
    else
        complain("warning: Ferry may have carried nothing: %s; %s", answer.cause.text,
                 answer.remedy.text);
    answer_free(&answer);
}

int command_run(const struct invocation *call)
{
    /* The time tells apart containers, in which process ids repeat. */
    const struct words tag =
        words("run-%x-%" PRIx64, (unsigned)getpid(), clock_read(CLOCK_REALTIME));
    /* Without the plugin here it goes on: the command may start the job elsewhere. */
    set_job_environment(call);
    setenv("FERRY_TAG", tag.text, true);

    int status;
    uint64_t start = clock_now_ms();
    if (run_job(call->arguments, &status))
        report(call, tag.text, status, clock_now_ms() - start);
    return status;
}
