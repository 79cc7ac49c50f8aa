#include "client/ctl/ask.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/message_json.h"
#include "common/clock.h"
#include "common/frame.h"
#include "common/topology/sysfs.h"
#include "proto/paths.h"

enum {
    TIMEOUT_MS = 5000,
    /* The daemon has its own deadline for a silent peer, and names the cause. */
    PING_TIMEOUT_MS = 40000,
};

#define START_IT "start it with `systemctl start ferryd`"
#define SEE_LOG "see `journalctl -u ferryd`"
#define RESTART_IT "it may be stopped or stuck: " SEE_LOG ", or restart it, which jobs survive"

static bool give_up(struct answer *answer, const char *cause, const char *remedy)
{
    answer->cause = words("%s", cause);
    answer->remedy = words("%s", remedy);
    return false;
}

static bool explain_absence(struct answer *answer, const char *directory, const char *name)
{
    if (sysfs_exists(directory, CLIENT_SOCKET))
        return give_up(answer,
                       words("this needs %s/%s, which does not exist here", directory, name).text,
                       "run it on the host, outside the container");
    return give_up(answer, words("no daemon: %s/%s does not exist", directory, name).text,
                   sysfs_exists(directory, basename(CLIENT_SOCKET))
                       ? "the runtime directory must be the one above " CLIENT_DIR "/"
                       : START_IT "; in a container, mount the host's " DEFAULT_RUNTIME_DIR
                                  "/" CLIENT_DIR "; for another directory, set FERRY_RUNTIME_DIR");
}

static bool explain_error(struct answer *answer, const char *directory, const char *name, int error)
{
    const struct words path = words("%s/%s", directory, name);
    answer->is_dead = error == ENOENT || error == ECONNREFUSED || error == EAGAIN;
    switch (error) {
    case ENOENT:
        return explain_absence(answer, directory, name);
    case ECONNREFUSED:
        return give_up(answer, words("stale socket: nothing listens on %s", path.text).text,
                       "the daemon has stopped: " SEE_LOG ", and " START_IT);
    case EACCES:
    case EPERM:
        return give_up(answer, words("permission denied on %s", path.text).text,
                       strcmp(name, ADMIN_SOCKET) == 0
                           ? "run this as root, or as a member of the daemon's group"
                           : "let this user reach the socket and the directories above it");
    case EAGAIN:
        return give_up(answer, words("the daemon accepts no connections on %s", path.text).text,
                       RESTART_IT);
    default:
        return give_up(answer, words("cannot connect to %s: %s", path.text, strerror(error)).text,
                       "check --runtime-dir and FERRY_RUNTIME_DIR");
    }
}

static int open_socket(const char *directory, bool read_only, struct answer *answer)
{
    int admin = frame_connect(directory, ADMIN_SOCKET);
    if (admin >= 0)
        return admin;
    int client = read_only ? frame_connect(directory, CLIENT_SOCKET) : -ENOENT;
    answer->own_jobs_only = client >= 0;
    if (client >= 0)
        return client;
    if (read_only && (admin == -ENOENT || (admin == -EACCES && client == -ECONNREFUSED)))
        explain_error(answer, directory, CLIENT_SOCKET, -client);
    else
        explain_error(answer, directory, ADMIN_SOCKET, -admin);
    return -1;
}

/* FRAME_AGAIN means that time ran out. */
static enum frame_status exchange(int socket, const Ferry__Request *request,
                                  struct frame_reader *reader, uint64_t timeout_ms)
{
    struct frame_writer writer = {0};
    uint64_t deadline = clock_now_ms() + timeout_ms;
    enum frame_status status =
        frame_queue(&writer, &request->base, NULL, 0) ? FRAME_AGAIN : FRAME_GARBAGE;
    while (status == FRAME_AGAIN && clock_now_ms() < deadline) {
        /* A daemon that hangs up may have said why, so a failed write still leads to a read. */
        if (!frame_flush(&writer, socket))
            frame_writer_clear(&writer);
        poll(&(struct pollfd){socket, POLLIN | (writer.queued_bytes ? POLLOUT : 0), 0}, 1, 50);
        status = frame_read(reader, socket);
    }
    frame_writer_clear(&writer);
    return status;
}

static bool answers(const Ferry__Reply *reply, const Ferry__Request *request)
{
    if (request->kind_case == FERRY__REQUEST__KIND_PING)
        return reply->kind_case == FERRY__REPLY__KIND_PING;
    if (request->kind_case == FERRY__REQUEST__KIND_WHY)
        return reply->kind_case == FERRY__REPLY__KIND_VERDICT;
    if (reply->kind_case != FERRY__REPLY__KIND_REPORT)
        return false;
    if (request->kind_case == FERRY__REQUEST__KIND_RECALL)
        return true;
    if (request->kind_case != FERRY__REQUEST__KIND_QUERY)
        return reply->report->status != NULL;
    return (!request->query->status || reply->report->status) &&
           (!request->query->stats || reply->report->stats);
}

static bool ask(const struct invocation *call, const Ferry__Request *request, bool read_only,
                uint64_t timeout_ms, struct answer *answer)
{
    *answer = (struct answer){0};
    int socket = open_socket(call->runtime_dir, read_only, answer);
    if (socket < 0)
        return false;
    timeout_ms = call->timeout_ms ? call->timeout_ms : timeout_ms;
    struct frame_reader reader = {.type = &ferry__reply__descriptor, .max_length = FRAME_MAX_REPLY};
    enum frame_status status = exchange(socket, request, &reader, timeout_ms);
    Ferry__Reply *reply = answer->reply = (Ferry__Reply *)reader.frame.message;
    reader.frame.message = NULL;
    frame_reader_clear(&reader);
    close(socket);

    const struct words daemon = words("the daemon on %s/%s", call->runtime_dir,
                                      answer->own_jobs_only ? CLIENT_SOCKET : ADMIN_SOCKET);
    const struct words waited = as_duration(timeout_ms * MILLISECOND);
    answer->is_dead = status == FRAME_AGAIN;
    if (status == FRAME_AGAIN)
        return give_up(answer, words("%s did not answer in %s", daemon.text, waited.text).text,
                       RESTART_IT);
    if (status == FRAME_CLOSED)
        return give_up(answer, words("%s hung up without an answer", daemon.text).text, SEE_LOG);
    if (reply && reply->kind_case == FERRY__REPLY__KIND_ERROR)
        return give_up(answer, reply->error, "");
    if (!reply || !answers(reply, request))
        return give_up(answer, words("%s gave an answer that makes no sense", daemon.text).text,
                       "check that it is ferryd, and no older than this ferryctl, " FERRY_VERSION);
    if (reply->kind_case == FERRY__REPLY__KIND_REPORT)
        answer->report = reply->report;
    return true;
}

bool ask_report(const struct invocation *call, Ferry__Query *query, struct answer *answer)
{
    Ferry__Request request = FERRY__REQUEST__INIT;
    request.kind_case = FERRY__REQUEST__KIND_QUERY;
    request.query = query;
    return ask(call, &request, !query->events && !query->metrics, TIMEOUT_MS, answer);
}

bool ask_drain(const struct invocation *call, bool on, struct answer *answer)
{
    Ferry__Request request = FERRY__REQUEST__INIT;
    Ferry__Drain drain = FERRY__DRAIN__INIT;
    Ferry__DrainNic of_nic = FERRY__DRAIN_NIC__INIT;
    drain.on = on;
    drain.reason = (char *)(call->reason ?: "");
    of_nic.nic = (char *)call->nic;
    of_nic.drain = &drain;
    request.kind_case = call->nic ? FERRY__REQUEST__KIND_DRAIN_NIC : FERRY__REQUEST__KIND_DRAIN;
    if (call->nic)
        request.drain_nic = &of_nic;
    else
        request.drain = &drain;
    return ask(call, &request, false, TIMEOUT_MS, answer);
}

bool ask_reload(const struct invocation *call, struct answer *answer)
{
    Ferry__Request request = FERRY__REQUEST__INIT;
    Ferry__Reload reload = FERRY__RELOAD__INIT;
    request.kind_case = FERRY__REQUEST__KIND_RELOAD;
    request.reload = &reload;
    return ask(call, &request, false, TIMEOUT_MS, answer);
}

bool ask_ping(const struct invocation *call, char *address, struct answer *answer)
{
    Ferry__Request request = FERRY__REQUEST__INIT;
    Ferry__Ping ping = FERRY__PING__INIT;
    ping.address = address;
    request.kind_case = FERRY__REQUEST__KIND_PING;
    request.ping = &ping;
    return ask(call, &request, false, PING_TIMEOUT_MS, answer);
}

bool ask_recall(const struct invocation *call, bool events, struct answer *answer)
{
    Ferry__Request request = FERRY__REQUEST__INIT;
    Ferry__Recall recall = FERRY__RECALL__INIT;
    recall.jobs = !events;
    recall.events = events;
    recall.since_unix_ms = call->since_unix_ms;
    recall.job = (char *)(call->job ?: "");
    request.kind_case = FERRY__REQUEST__KIND_RECALL;
    request.recall = &recall;
    return ask(call, &request, !events, TIMEOUT_MS, answer);
}

bool ask_accounts(const struct invocation *call, struct answer *answer)
{
    Ferry__Request request = FERRY__REQUEST__INIT;
    Ferry__Recall recall = FERRY__RECALL__INIT;
    recall.accounts = true;
    request.kind_case = FERRY__REQUEST__KIND_RECALL;
    request.recall = &recall;
    return ask(call, &request, true, TIMEOUT_MS, answer);
}

bool ask_why(const struct invocation *call, uint64_t job, struct answer *answer)
{
    Ferry__Request request = FERRY__REQUEST__INIT;
    Ferry__Why why = FERRY__WHY__INIT;
    why.job = job;
    request.kind_case = FERRY__REQUEST__KIND_WHY;
    request.why = &why;
    return ask(call, &request, true, TIMEOUT_MS, answer);
}

int open_admin_socket(const struct invocation *call, struct answer *answer)
{
    *answer = (struct answer){0};
    return open_socket(call->runtime_dir, false, answer);
}

bool reach_client_socket(const struct invocation *call, struct answer *answer)
{
    *answer = (struct answer){0};
    int socket = frame_connect(call->runtime_dir, CLIENT_SOCKET);
    if (socket < 0)
        return explain_error(answer, call->runtime_dir, CLIENT_SOCKET, -socket);
    close(socket);
    return true;
}

void answer_free(struct answer *answer)
{
    if (answer->reply)
        ferry__reply__free_unpacked(answer->reply, NULL);
    answer->reply = NULL;
    answer->report = NULL;
}

int answer_fail(struct answer *answer)
{
    complain("%s", answer->cause.text);
    if (answer->remedy.text[0])
        complain("%s", answer->remedy.text);
    answer_free(answer);
    return EXIT_FAILURE;
}

int show_report(const struct invocation *call, Ferry__Query *query, const char *json_key,
                void (*print)(const Ferry__Report *report))
{
    struct answer answer;
    if (!ask_report(call, query, &answer))
        return answer_fail(&answer);
    if (call->json)
        json_print(json_from_field(&answer.report->base, json_key));
    else
        print(answer.report);
    answer_free(&answer);
    return EXIT_SUCCESS;
}
