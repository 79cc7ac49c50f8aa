/* Real daemons, each in a temporary runtime directory. The harness owns them, and only the test's
 * process starts and stops them; a rank may ask for a report.
 *
 * They run with --loopback, unless there is an emulated fabric, where the near side is node 0 and
 * the far side node 1, or FERRY_TEST_NEAR and FERRY_TEST_FAR give each side's nics.include.
 * FERRY_TEST_BACKEND may then give nics.backend. FERRY_TEST_FERRYD names another program. */
#pragma once

#include "proto/local.pb-c.h"
#include "tests/integration/harness/child.h"
#include "tests/nic/control.h"

enum side {
    NEAR,
    FAR,
};

enum {
    FERRYD_SETTINGS_MAX = 16
};

/* The first five fields may be changed before any start. */
struct ferryd {
    enum side side;
    /* 0 for the test's own. */
    uid_t user;
    /* As for -o; the later wins. They end with NULL. */
    const char *settings[FERRYD_SETTINGS_MAX + 1];
    /* NAME=VALUE; they end with NULL. */
    const char *environment[4];
    /* For --config; an empty file at first. */
    const char *config;

    char dir[64];
    /* 0 while it is not running. */
    pid_t pid;
    bool shared;
    Ferry__Reply *reply;
    char *log;
};

bool ferryd_on_tcp(void);

/* Both take a side and then settings, as in FERRYD_RUN(NEAR, "engine.workers=2"). */
#define FERRYD_NEW(which, ...) \
    ferryd_new(which, (const char *[]){"log.level=info", ##__VA_ARGS__, NULL})
#define FERRYD_RUN(...) ferryd_start(FERRYD_NEW(__VA_ARGS__))

struct ferryd *ferryd_new(enum side side, const char *const *settings);
/* Adds a setting for the next start. The string must last. */
void ferryd_set(struct ferryd *ferryd, const char *setting);
/* Returns at once. */
void ferryd_spawn(struct ferryd *ferryd);
/* Spawns it unless it is running, and returns it once it answers. Serves to restart it too. */
struct ferryd *ferryd_start(struct ferryd *ferryd);
/* Its exit status, or 128 + a signal. */
int ferryd_await_exit(struct ferryd *ferryd);
/* SIGTERM, after which it must exit with 0, so a sanitizer's finding fails the test. */
void ferryd_stop(struct ferryd *ferryd);
void ferryd_kill(struct ferryd *ferryd);
/* SIGSTOP; returns once every thread has stopped. */
void ferryd_freeze(struct ferryd *ferryd);

/* Everything but metrics. It lasts until the next report of this daemon. */
const Ferry__Report *ferryd_report(struct ferryd *ferryd);
const Ferry__Stats *ferryd_stats(struct ferryd *ferryd);
/* Waits until it holds no job, connection, registration or import. */
void ferryd_await_idle(struct ferryd *ferryd);
/* What all of its runs have printed. It lasts until the next call for this daemon. */
const char *ferryd_log(struct ferryd *ferryd);
/* Whether it has mapped a file with this in its path. */
bool ferryd_has_loaded(const struct ferryd *ferryd, const char *library);

/* For harness.c. */
void ferryd_share_all(void);
void ferryd_stop_all(bool shared_too);
void ferryd_remove_all(bool shared_too);
void ferryd_print_logs(void);
