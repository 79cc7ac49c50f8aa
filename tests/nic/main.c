/* emulated-nic; README.md is its manual. */
#include <err.h>
#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/topology/topology.h"
#include "tests/nic/bus/message.h"
#include "tests/nic/launch.h"
#include "tests/nic/view.h"

enum {
    USAGE = 2,
    CANNOT_RUN = 127,
};

static pid_t child;

static _Noreturn void usage(void)
{
    fputs("usage: emulated-nic run [OPTION...] MACHINE -- COMMAND...\n"
          "       emulated-nic enter NODE -- COMMAND...\n"
          "       emulated-nic set TARGET SETTING...\n"
          "       emulated-nic counters [TARGET]\n",
          stderr);
    exit(USAGE);
}

/* Ends the words at "--", and returns those that follow. */
static char **split_off_command(char **words)
{
    while (*words && strcmp(*words, "--") != 0)
        words++;
    if (!*words || !words[1])
        usage();
    *words = NULL;
    return words + 1;
}

static _Noreturn void become(char **command)
{
    execvp(command[0], command);
    err(CANNOT_RUN, "%s", command[0]);
}

/* Prints the long answer, if the command has one, and returns its size. */
static size_t ask(struct message *message, FILE *out)
{
    char *answer = NULL;
    size_t size = 0;
    int error = message_ask(message, NULL, out ? (void **)&answer : NULL, &size);
    if (error)
        errx(error == EINVAL ? USAGE : EXIT_FAILURE, "%s",
             error == EINVAL ? message->text : "no fabric answers at $" FABRIC_VARIABLE);
    if (out)
        fputs(answer, out);
    free(answer);
    return size;
}

static void pass_on(int signal)
{
    kill(child, signal);
}

/* Each RoCE port's interface is one end of a veth pair that leads nowhere. */
static bool make_interfaces(void)
{
    return system("PATH=$PATH:/usr/sbin:/sbin; set -e; ip link set lo up\n"
                  "cat \"$" FABRIC_VARIABLE "\"/*/sys/" TOPOLOGY_ADDRESS_FILE " 2>/dev/null |\n"
                  "grep . | while read -r name address; do\n"
                  "    if ! ip link show $name >/dev/null 2>&1; then\n"
                  "        ip link add $name up type veth peer name $name-end\n"
                  "        ip link set $name-end up\n"
                  "    fi\n"
                  "    ip address add $address dev $name\n"
                  "done") == 0;
}

/* Takes this program's own option out of the fabric's. */
static bool take_option(char **words, const char *option)
{
    while (*words && strcmp(*words, option) != 0)
        words++;
    bool found = *words;
    for (; *words; words++)
        words[0] = words[1];
    return found;
}

static int run(char **words)
{
    static char program[PATH_MAX + 8];
    struct error why;
    int status;
    char **command = split_off_command(words);
    if (!realpath("/proc/self/exe", program))
        err(EXIT_FAILURE, "cannot find this program");
    memcpy(program + strlen(program), "-fabric", sizeof "-fabric");
    words[0] = program;
    bool interfaces = take_option(words, "--interfaces");
    if (!launch_fabric(words))
        return USAGE;
    if ((child = fork()) == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (interfaces && (unshare(CLONE_NEWNET) != 0 || !make_interfaces()))
            errx(EXIT_FAILURE, "--interfaces needs root, network namespaces, veth and ip");
        if (!view_select(0, &why))
            errx(EXIT_FAILURE, "%s", why.text);
        become(command);
    }
    if (child < 0)
        err(EXIT_FAILURE, "cannot fork");
    signal(SIGINT, pass_on);
    signal(SIGTERM, pass_on);
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    bool violated = ask(&(struct message){.command = TAKE_VIOLATIONS}, stderr);
    launch_end();
    return (WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status)) ?: violated;
}

static _Noreturn void enter(char **words)
{
    struct error why;
    char **command = split_off_command(words), *end;
    if (!words[1] || words[2])
        usage();
    unsigned node = strtoul(words[1], &end, 10);
    if (*end || end == words[1])
        usage();
    if (!view_enter(node, &why))
        errx(EXIT_FAILURE, "%s", why.text);
    become(command);
}

int main(int argc, char **argv)
{
    const char *verb = argc > 1 ? argv[1] : "";
    struct message message = {.command = REPORT_COUNTERS};
    if (strcmp(verb, "run") == 0)
        return run(argv + 1);
    if (strcmp(verb, "enter") == 0)
        enter(argv + 1);
    snprintf(message.target, sizeof message.target, "%s", argc > 2 ? argv[2] : "*");
    if (strcmp(verb, "counters") == 0 && argc <= 3) {
        ask(&message, stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(verb, "set") != 0 || argc < 4)
        usage();
    message.command = APPLY_SETTINGS;
    for (int i = 3; i < argc; i++) {
        size_t used = strlen(message.text);
        snprintf(message.text + used, sizeof message.text - used, " %s", argv[i]);
    }
    ask(&message, NULL);
    return EXIT_SUCCESS;
}
