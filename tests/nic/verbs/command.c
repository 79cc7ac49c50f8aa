#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

#include "tests/nic/verbs/library.h"

void command_wait(uint64_t nanoseconds)
{
    struct timespec left = {(time_t)(nanoseconds / 1000000000), (long)(nanoseconds % 1000000000)};
    while (nanoseconds && nanosleep(&left, &left) != 0)
        continue;
}

int command_with(struct ibv_context *context, struct message *message, const struct fds *given,
                 struct fds *taken)
{
    struct context *own = context_of(context);
    if (message->command < FIRMWARE_COMMANDS && own->doorbells)
        command_wait(own->doorbells->command_delay_ns);
    prctl(PR_GET_NAME, message->thread);
    pthread_mutex_lock(&own->command_lock);
    int error = message_call(context->cmd_fd, message, given, taken);
    pthread_mutex_unlock(&own->command_lock);
    command_wait(message->wait_ns);
    return error ? errno = error : 0;
}

int command(struct ibv_context *context, struct message *message)
{
    return command_with(context, message, NULL, NULL);
}

int command_on(struct ibv_context *context, enum command which, uint32_t handle)
{
    return command(context, &(struct message){.command = which, .handle = handle});
}

int violation(struct ibv_context *context, int error, const char *format, ...)
{
    struct message message = {.command = NOTE_VIOLATION};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message.text, sizeof message.text, format, arguments);
    va_end(arguments);
    command(context, &message);
    return errno = error;
}

void *map_shared(const struct fds *taken, unsigned index)
{
    if (index >= taken->count)
        return NULL;
    int fd = taken->fds[index];
    void *memory = mmap(NULL, lseek(fd, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}
