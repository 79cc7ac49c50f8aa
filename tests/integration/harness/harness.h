/* Tests with real daemons and real jobs. Include only this.
 *
 * The test's process never loads the plugin: it starts daemons (ferryd.h) and ranks (rank.h), and
 * a rank uses job.h and stream.h. cmocka's assertions work in both; in a rank, on any thread.
 * Whatever a case starts is gone when it ends, even if it fails or the program is killed. */
#pragma once

#include "tests/integration/harness/ferryd.h"
#include "tests/integration/harness/rank.h"
#include "tests/integration/harness/stream.h"

struct test_case {
    const char *name;
    void (*run)(void);
    /* Returns why the case cannot run here, or NULL. May be NULL. */
    const char *(*unmet_need)(void);
};

/* clang-format off */
#define CASE(run) {#run, run, NULL}
#define CASE_IF(run, need) {#run, run, need}
/* clang-format on */

const char *needs_root(void);
const char *needs_tcp(void);
const char *needs_guest(void);
const char *needs_two_rails(void);
/* For a case that calls emu_start. The harness stops the fabric, after the daemons. */
const char *needs_own_fabric(void);
const char *needs_no_sanitizer(void);

/* Runs the cases, or those that match the shell patterns in `argv`. `prepare`, which may be NULL,
 * starts the daemons that they share. */
int harness_run(char **argv, void (*prepare)(void), const struct test_case *cases, size_t count);
#define HARNESS_RUN(argv, prepare, cases) \
    harness_run(argv, prepare, cases, sizeof(cases) / sizeof *(cases))
