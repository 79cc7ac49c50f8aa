/* ferry-sim: runs the real engine and set-up logic through random clusters, traffic and faults. */
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/simulation/scenario.h"
#include "tests/simulation/world.h"

enum {
    EXIT_USAGE = 2,
    /* A killed daemon's heap is leaked, so each batch has a process of its own. */
    SEEDS_PER_BATCH = 1000,
    /* Only to end an endless loop. */
    SECONDS_PER_SEED = 60,
};

static const char usage[] =
    "Usage: ferry-sim [--seeds N] [--first S] [--one-sided] [--no-faults] [--keep-going]\n"
    "       ferry-sim --seed S [--one-sided] [--no-faults] [--trace]\n"
    "Run N seeds, from S on, and check the invariants; or replay one. With --no-faults,\n"
    "daemons and links never fail, though jobs still abort and die.\n";

struct options {
    uint64_t first, count;
    bool faults, keep_going, one_sided;
};

/* Shared with the batch's process. */
struct progress {
    uint64_t next;
    struct tally tally;
};

static bool parse_number(const char *text, uint64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoull(text, &end, 10);
    return *text >= '0' && *text <= '9' && !*end && !errno && *number <= INT64_MAX;
}

static bool parse_options(int argc, char **argv, struct options *options)
{
    static const struct option known[] = {
        {"seeds", required_argument, NULL, 'n'}, {"first", required_argument, NULL, 'f'},
        {"seed", required_argument, NULL, 's'},  {"no-faults", no_argument, NULL, 'q'},
        {"one-sided", no_argument, NULL, 'o'},   {"keep-going", no_argument, NULL, 'k'},
        {"trace", no_argument, NULL, 't'},       {0},
    };
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (option == '?' || (option == 'n' && !parse_number(optarg, &options->count)) ||
            ((option == 'f' || option == 's') && !parse_number(optarg, &options->first)))
            return false;
        options->count = option == 's' ? 1 : options->count;
        options->faults &= option != 'q';
        options->one_sided |= option == 'o';
        options->keep_going |= option == 'k';
        world.tracing |= option == 't';
    }
    return optind == argc && options->count;
}

/* False, with progress->next at the seed, if one failed. */
static bool run_batch(const struct options *options, struct progress *progress)
{
    uint64_t end = options->first + options->count;
    pid_t child = fork();
    if (child == 0) {
        world.tally = progress->tally;
        for (unsigned i = 0; i < SEEDS_PER_BATCH && progress->next < end; i++, progress->next++) {
            alarm(SECONDS_PER_SEED);
            (options->one_sided ? scenario_run_one_sided : scenario_run)(progress->next,
                                                                         options->faults);
            progress->tally = world.tally;
        }
        fflush(stdout);
        _exit(EXIT_SUCCESS);
    }
    int status = -1;
    if (child > 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status))
        fprintf(stderr, "seed %" PRIu64 ": %s\n", progress->next,
                WTERMSIG(status) == SIGALRM ? "an endless loop" : strsignal(WTERMSIG(status)));
    return status == 0;
}

static void print_tally(const struct tally *tally)
{
#define SHOW(field) printf("%-17s %" PRIu64 "\n", #field, tally->field)
    SHOW(seeds), SHOW(steps), SHOW(messages), SHOW(bytes), SHOW(bytes_from_gpus), SHOW(flushes);
    SHOW(crashes), SHOW(crashes_in_calls), SHOW(restarts), SHOW(freezes);
    SHOW(outages), SHOW(lost_rails), SHOW(broken_links), SHOW(channel_faults), SHOW(shortages);
    SHOW(moved_addresses), SHOW(pings), SHOW(drains);
    SHOW(aborts), SHOW(job_deaths), SHOW(past_deadline), SHOW(failed_ends);
    SHOW(shadows_filled), SHOW(refused_replays), SHOW(truncations), SHOW(suspensions);
    SHOW(released_sends), SHOW(closes_beside), SHOW(quick_faults);
    SHOW(signals), SHOW(signals_in_doubt);
    SHOW(failovers), SHOW(failbacks), SHOW(digest);
}

int main(int argc, char **argv)
{
    struct options options = {.first = 1, .count = 1000, .faults = true};
    if (!parse_options(argc, argv, &options)) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    struct progress *progress =
        mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (progress == MAP_FAILED) {
        perror("ferry-sim");
        return EXIT_FAILURE;
    }
    for (progress->next = options.first; progress->next < options.first + options.count;) {
        if (run_batch(&options, progress))
            continue;
        fprintf(stderr, "replay it with: ferry-sim --seed %" PRIu64 "%s%s --trace\n",
                progress->next++, options.one_sided ? " --one-sided" : "",
                options.faults ? "" : " --no-faults");
        if (!options.keep_going)
            return EXIT_FAILURE;
    }
    print_tally(&progress->tally);
    return progress->tally.seeds == options.count ? EXIT_SUCCESS : EXIT_FAILURE;
}
