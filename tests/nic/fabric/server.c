#include "tests/nic/fabric/server.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "daemon/base/alloc.h"
#include "tests/nic/fabric/dmabuf.h"
#include "tests/nic/fabric/engine.h"
#include "tests/nic/fabric/firmware.h"
#include "tests/nic/fabric/report.h"
#include "tests/nic/fabric/settings.h"
#include "tests/nic/fabric/sysfs.h"

enum {
    SWEEP_MS = 60
};

static int poller;
static bool quitting;

static void watch(int fd, void *subject)
{
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.ptr = subject}});
}

static void accept_caller(int listener)
{
    struct ucred caller;
    socklen_t size = sizeof caller;
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (socket < 0)
        return;
    struct context *context = NEW(struct context);
    context->socket = socket;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &caller, &size) == 0)
        context->pid = caller.pid;
    watch(socket, context);
}

static void list_devices(FILE *out, unsigned node)
{
    EACH_NIC (nic) {
        struct device_entry entry = {
            .index = nic->index, .efa_part = nic->efa_part, .guid = nic->guid};
        memcpy(entry.name, nic->name, sizeof entry.name);
        if (nic->node == node && nic->set.present)
            fwrite(&entry, sizeof entry, 1, out);
    }
}

static int apply_settings(struct message *message)
{
    struct error why;
    engines_pause();
    bool applied = settings_apply_all(message->target, message->text, &why);
    engines_resume();
    EACH_NIC (nic)
        if (target_has_nic(message->target, nic))
            sysfs_update(nic);
    if (!applied)
        snprintf(message->text, sizeof message->text, "%s", why.text);
    return applied ? 0 : EINVAL;
}

static void write_report(FILE *out, const struct message *message)
{
    if (message->command == LIST_DEVICES) {
        list_devices(out, message->open.node);
    } else if (message->command == TAKE_VIOLATIONS) {
        char *lines = take_violations();
        fputs(lines, out);
        free(lines);
    } else {
        engines_pause();
        (message->command == REPORT_QPS   ? report_qps
         : message->command == REPORT_MRS ? report_mrs
                                          : report_counters)(out, message->target);
        engines_resume();
    }
}

static int report(struct call *call)
{
    struct message *message = call->message;
    bool named = message->command == LIST_DEVICES || message->command == TAKE_VIOLATIONS;
    EACH_NIC (nic)
        named = named || target_has_nic(message->target, nic);
    if (!named) {
        snprintf(message->text, sizeof message->text, "the target names no NIC");
        return EINVAL;
    }
    FILE *out = fdopen(memfd_create("report", MFD_CLOEXEC), "w");
    if (!out)
        return EIO;
    write_report(out, message);
    call->answer->fds[call->answer->count++] = dup(fileno(out));
    return fclose(out) ? EIO : 0;
}

static int run(struct call *call)
{
    switch (call->message->command) {
    case EXPORT_GPU_MEMORY:
        return dmabuf_add(&call->message->gpu, call->given);
    case APPLY_SETTINGS:
        return apply_settings(call->message);
    case QUIT:
        quitting = true;
        return 0;
    default:
        return call->message->command < CONTEXT_COMMANDS ? firmware_run(call) : report(call);
    }
}

/* A process that has ended no longer has a NIC. */
static void hang_up(struct context *context)
{
    if (context->nic) {
        engines_pause();
        firmware_close(context);
        engines_resume();
    }
    close(context->socket);
    free(context);
}

static void serve(struct context *context)
{
    struct message message;
    struct fds given = {0}, answer = {0};
    if (!message_receive(context->socket, &message, &given)) {
        hang_up(context);
        return;
    }
    message.error = run(&(struct call){context, &message, &given, &answer, NULL});
    fds_close(&given);
    /* The caller may free its GPU memory as soon as it hears that the region is gone. */
    dmabuf_sweep();
    message_send(context->socket, &message, &answer);
    fds_close(&answer);
}

void server_run(int listener)
{
    poller = epoll_create1(EPOLL_CLOEXEC);
    watch(listener, &listener);
    watch(STDIN_FILENO, NULL);
    while (!quitting) {
        struct epoll_event event;
        if (epoll_wait(poller, &event, 1, dmabuf_sweep() ? SWEEP_MS : -1) != 1)
            continue;
        if (event.data.ptr == &listener)
            accept_caller(listener);
        else if (event.data.ptr)
            serve(event.data.ptr);
        else
            return;
    }
}
