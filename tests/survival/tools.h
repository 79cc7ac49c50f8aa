/* Odds and ends that the survival tests share. Any process of a test. */
#pragma once

#include "common/clock.h"
#include "tests/integration/harness/harness.h"

enum {
    /* Neither root nor anyone who has jobs. */
    OTHER_USER = 64123
};

/* Takes `NAME N` out of the arguments. Exits if N is not a positive number. */
unsigned take_option(char **argv, const char *name, unsigned fallback);
double to_ms(uint64_t duration);
void sort_times(uint64_t *times, size_t count);
/* The number after `key` in a file of /proc/PID, or in its status. */
uint64_t process_number(pid_t pid, const char *file, const char *key, int base);
uint64_t process_status(pid_t pid, const char *key, int base);
/* 0 if it has none. */
pid_t first_child_of(pid_t pid);
bool has_event(struct ferryd *ferryd, const char *kind, const char *text);
/* ADDRESS:PORT. It lasts until the next report of this daemon. */
const char *peer_address(struct ferryd *ferryd);

/* Whether `attempt` succeeds, in a child process so that it changes nothing. */
bool would_succeed(bool (*attempt)(void));
/* Moves the process into a mount namespace of its own. */
bool take_own_mounts(void);
const char *needs_mounts(void);
const char *needs_mapping(void);
/* From now on, this process and its children cannot look up a mapping, as before Linux 6.11. */
void pose_as_old_kernel(void);

/* TCP sockets on 127.0.0.1. The listener takes a free port. */
int listen_on_loopback(uint16_t *port);
int connect_on_loopback(uint16_t port);

/* In a rank. */
void job_start_as(uid_t user);
void job_connect_to_self(void **sender, void **receiver);
/* A rank's body: one checked stream to itself. */
void talk_to_self(void);
/* The same for a job that has started. */
void exchange_with_self(void);
