/* What went wrong: a code for programs, and prose for people. A plain value.
 *
 * The codes' numbers cross between plugin and daemon, and their names are in reports and metrics,
 * so neither may change. docs/errors.md lists them. */
#pragma once

#include <stdbool.h>

#include "proto/ring.h"

/* Constant, number, name, and what NCCL is told when it ends a request. The first three stand for
 * any error of their class: they are all that a daemon without this table says. */
#define ERROR_CODES(X)                                          \
    X(ERROR_SYSTEM, 1, "system", FAILURE_SYSTEM)                \
    X(ERROR_REMOTE, 2, "remote", FAILURE_REMOTE)                \
    X(ERROR_USAGE, 3, "usage", FAILURE_USAGE)                   \
    X(ERROR_SETTINGS, 4, "settings", FAILURE_SYSTEM)            \
    X(ERROR_NO_DAEMON, 5, "no_daemon", FAILURE_SYSTEM)          \
    X(ERROR_DAEMON_SILENT, 6, "daemon_silent", FAILURE_SYSTEM)  \
    X(ERROR_JOB_REFUSED, 7, "job_refused", FAILURE_USAGE)       \
    X(ERROR_JOB_DROPPED, 8, "job_dropped", FAILURE_SYSTEM)      \
    X(ERROR_VERSION, 9, "version", FAILURE_USAGE)               \
    X(ERROR_BAD_REQUEST, 10, "bad_request", FAILURE_SYSTEM)     \
    X(ERROR_LIMIT, 11, "limit", FAILURE_SYSTEM)                 \
    X(ERROR_NIC, 12, "nic", FAILURE_SYSTEM)                     \
    X(ERROR_REGISTRATION, 13, "registration", FAILURE_SYSTEM)   \
    X(ERROR_HOST_MEMORY, 14, "host_memory", FAILURE_SYSTEM)     \
    X(ERROR_GPU, 15, "gpu", FAILURE_SYSTEM)                     \
    X(ERROR_BAD_BUFFER, 16, "bad_buffer", FAILURE_USAGE)        \
    X(ERROR_MESSAGE_SIZE, 17, "message_size", FAILURE_USAGE)    \
    X(ERROR_CORRUPT_RING, 18, "corrupt_ring", FAILURE_USAGE)    \
    X(ERROR_BAD_HANDLE, 19, "bad_handle", FAILURE_USAGE)        \
    X(ERROR_MISMATCH, 20, "mismatch", FAILURE_USAGE)            \
    X(ERROR_PEER_PROTOCOL, 21, "peer_protocol", FAILURE_SYSTEM) \
    X(ERROR_PEER_CLOSED, 22, "peer_closed", FAILURE_REMOTE)     \
    X(ERROR_PEER_USAGE, 23, "peer_usage", FAILURE_USAGE)        \
    X(ERROR_PEER_RESET, 24, "peer_reset", FAILURE_SYSTEM)       \
    X(ERROR_PORT_DOWN, 25, "port_down", FAILURE_SYSTEM)         \
    X(ERROR_NO_ANSWER, 26, "no_answer", FAILURE_SYSTEM)         \
    X(ERROR_LINK, 27, "link", FAILURE_SYSTEM)                   \
    X(ERROR_NO_PATH, 28, "no_path", FAILURE_SYSTEM)             \
    X(ERROR_CHANNEL, 29, "channel", FAILURE_SYSTEM)             \
    X(ERROR_RESTARTED, 30, "restarted", FAILURE_SYSTEM)         \
    X(ERROR_NO_RECOVERY, 31, "no_recovery", FAILURE_REMOTE)     \
    X(ERROR_BYSTANDER, 32, "bystander", FAILURE_SYSTEM)         \
    X(ERROR_KEY, 33, "key", FAILURE_SYSTEM)

enum error_code {
    ERROR_NONE = 0,
#define X(constant, number, name, failure) constant = (number),
    ERROR_CODES(X)
#undef X
    ERROR_CODE_COUNT,
};

enum {
    ERROR_TEXT_SIZE = 640
};

struct error {
    enum error_code code;
    char text[ERROR_TEXT_SIZE];
};

/* Both make the text plain (text.h), and their arguments may include error->text itself. */
__attribute__((format(printf, 3, 4))) void error_set(struct error *error, enum error_code code,
                                                     const char *format, ...);
/* Keeps the code. */
__attribute__((format(printf, 2, 3))) void error_reword(struct error *error, const char *format,
                                                        ...);

/* Is false, so that a failing function can end with `return failed(error, ...)`. */
#define failed(error, ...) (error_set(error, __VA_ARGS__), false)
#define out_of_memory(error) failed(error, ERROR_SYSTEM, "out of memory")

/* Empty for ERROR_NONE. */
const char *error_name(enum error_code code);
enum failure error_failure(enum error_code code);
/* For what another process says, which may be older or newer than this table. */
enum error_code error_code_from(uint32_t code, uint32_t failure);
