#include "tests/nic/launch.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/nic/bus/message.h"

static pid_t pid;
static int lifeline = -1;
static char *library_path;

/* In a process group of its own, it outlasts an interrupt, and so can clean up. */
static int spawn(char *const *arguments, int input, int output)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    int error = posix_spawn(&pid, arguments[0], &actions, &attributes, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

bool launch_fabric(char *const *arguments)
{
    char directory[128] = "";
    int input[2], output[2];
    if (pipe2(input, O_CLOEXEC) || pipe2(output, O_CLOEXEC))
        return false;
    int error = spawn(arguments, input[0], output[1]);
    close(input[0]);
    close(output[1]);
    bool ready = TEMP_FAILURE_RETRY(read(output[0], directory, sizeof directory - 1)) > 0;
    close(output[0]);
    if (!ready) {
        close(input[1]);
        if (error)
            fprintf(stderr, "cannot run %s: %s\n", arguments[0], strerror(error));
        else
            waitpid(pid, NULL, 0);
        return false;
    }
    lifeline = input[1];
    directory[strcspn(directory, "\n")] = '\0';
    const char *path = getenv("LD_LIBRARY_PATH");
    library_path = path ? strdup(path) : NULL;
    setenv(FABRIC_VARIABLE, directory, 1);
    return true;
}

void launch_end(void)
{
    if (lifeline < 0)
        return;
    /* Children may hold the lifeline too. */
    message_ask(&(struct message){.command = QUIT}, NULL, NULL, NULL);
    close(lifeline);
    lifeline = -1;
    waitpid(pid, NULL, 0);
    unsetenv(FABRIC_VARIABLE);
    unsetenv(NODE_VARIABLE);
    if (library_path)
        setenv("LD_LIBRARY_PATH", library_path, 1);
    else
        unsetenv("LD_LIBRARY_PATH");
    free(library_path);
}
