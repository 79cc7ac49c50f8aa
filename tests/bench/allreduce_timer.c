/* Times NCCL's all-reduce between two ranks on one GPU, over whichever network NCCL is told to use.
 *
 * Two processes would take turns on the GPU, in slices of milliseconds. So both ranks live in this
 * process, each in its own copy of NCCL with its own host id: they pass for two nodes, and their
 * kernels run together. A CUDA call that waits for the whole GPU would wait for a kernel that waits
 * for the caller, so the ranks allocate and copy only while neither has a kernel running. */
#include <getopt.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/bench/cpu_time.h"
#include "client/bench/histogram.h"
#include "client/bench/parse.h"
#include "client/bench/watchdog.h"
#include "tests/bench/gpu_libraries.h"

#define TIMEOUT (20 * SECOND)

enum {
    RANKS = 2,
    VARIABLES_MAX = 16,
    /* A batch is launched back to back. It stays far below the depth at which a launch blocks. */
    BATCH_BYTES = 128 << 20,
    BATCH_MIN = 2,
    BATCH_MAX = 50,
    TIMED_BATCHES_MIN = 3,
    TIMED_PAUSES_MIN = 50,
};

static const char help[] =
    "Usage: allreduce-timer [--sizes LIST] [--seconds S] [--watch PID]...\n"
    "           [--pause S] [--probe COMMAND] [--unchecked] [--scatter]\n"
    "           --rank LIBNCCL [--env NAME=VALUE]... --rank LIBNCCL [--env NAME=VALUE]...\n"
    "Times a checked all-reduce between two ranks on one GPU, and prints JSON.\n"
    "Each rank needs its own copy of libnccl.so.2, and of any net plugin. Its --env holds while\n"
    "its NCCL and plugin start. The CPU time leaves out the threads that launch and wait.\n"
    "  --pause S        also time the first size with this pause before each all-reduce\n"
    "  --probe COMMAND  add the JSON that it prints before and after each timed part\n"
    "  --unchecked      leave the sums unchecked, for a network that moves no data\n"
    "  --scatter        time a reduce-scatter of floats on windows instead\n";

struct rank {
    int number;
    const char *library;
    char *variables[VARIABLES_MAX];
    unsigned variable_count;

    struct nccl nccl;
    void *communicator, *stream, *input, *output;
    uint32_t *host;
    uint64_t batches;
    /* This thread's CPU time in the last run. */
    uint64_t cpu_ns;
};

/* One row of the report. */
struct trial {
    size_t size;
    /* With one, all-reduces are timed singly. */
    uint64_t pause;
};

/* Of the last run. Only rank 0 touches it. */
struct timing {
    struct histogram each_ns;
    uint64_t operations, elapsed_ns;
    struct cpu_time cpu;
    json_object *before, *after;
};

static struct size_list sizes;
static uint64_t duration = 100 * MILLISECOND;
static uint64_t pause_length;
static const char *probe_command;
static bool unchecked, scatters;
static struct cpu_watch watch;
static struct rank ranks[RANKS];
static struct driver driver;
static void *context;
static struct nccl_id job_id;
static pthread_barrier_t barrier;
/* Rank 0 sets it before it launches that batch, so rank 1 sees it by the time the batch ends. */
static _Atomic uint64_t last_batch;
static _Atomic uint64_t pauses_ended;
static struct timing timing;
static json_object *report;

static void require_cuda(int error, const char *what)
{
    if (error)
        fail("CUDA error %d in %s", error, what);
}

static void require_nccl(const struct rank *rank, int error, const char *what)
{
    if (error)
        fail("NCCL error %d on rank %d in %s: %s", error, rank->number, what,
             rank->nccl.last_error(NULL));
}

static void meet(void)
{
    pthread_barrier_wait(&barrier);
    watchdog_note_progress();
}

static uint32_t value_at(int rank, size_t index, unsigned salt)
{
    return (uint32_t)index * 2654435761U + salt * 1000003U + (uint32_t)rank * 7919U;
}

/* Floats are whole and small, so that their sums are exact. */
static uint32_t element_of(uint32_t first, uint32_t second)
{
    union {
        float real;
        uint32_t bits;
    } sum = {(float)(first % 1000 + second % 1000)};
    return scatters ? sum.bits : first + second;
}

static size_t results_of(size_t size)
{
    return size / sizeof(uint32_t) / (scatters ? RANKS : 1);
}

static void upload_input(const struct rank *rank, size_t size, unsigned salt)
{
    for (size_t i = 0; i < size / sizeof *rank->host; i++)
        rank->host[i] = element_of(value_at(rank->number, i, salt), 0);
    require_cuda(driver.upload(rank->input, rank->host, size, rank->stream), "the upload");
    require_cuda(driver.stream_wait(rank->stream), "the upload");
}

static void check_output(const struct rank *rank, size_t size, unsigned salt)
{
    require_cuda(driver.download(rank->host, rank->output, size, rank->stream), "the download");
    require_cuda(driver.stream_wait(rank->stream), "the download");
    size_t first = scatters ? rank->number * results_of(size) : 0;
    for (size_t i = 0; i < results_of(size); i++)
        if (rank->host[i] != element_of(value_at(0, first + i, salt), value_at(1, first + i, salt)))
            fail("rank %d has a wrong sum in element %zu", rank->number, i);
}

static unsigned batch_length(struct trial trial)
{
    return trial.pause ? 1 : MIN(MAX(BATCH_BYTES / trial.size, BATCH_MIN), BATCH_MAX);
}

/* The ranks then meet by spinning, so that neither one's waking is timed. */
static void pause_together(uint64_t length)
{
    usleep(length / MICROSECOND);
    uint64_t both = (pauses_ended++ / RANKS + 1) * RANKS;
    while (pauses_ended < both)
        continue;
}

/* Returns how long the all-reduces took. */
static uint64_t run_batch(struct rank *rank, struct trial trial)
{
    nccl_reduction *reduce = scatters ? rank->nccl.reduce_scatter : rank->nccl.all_reduce;
    if (trial.pause)
        pause_together(trial.pause);
    uint64_t start = clock_now();
    for (unsigned i = 0; i < batch_length(trial); i++)
        require_nccl(rank,
                     reduce(rank->input, rank->output, results_of(trial.size),
                            scatters ? NCCL_FLOAT : NCCL_UINT32, NCCL_SUM, rank->communicator,
                            rank->stream),
                     "the all-reduce");
    require_cuda(driver.stream_wait(rank->stream), "the all-reduce");
    rank->batches++;
    watchdog_note_progress();
    return clock_now() - start;
}

static void lead_batches(struct rank *rank, struct trial trial, uint64_t length,
                         unsigned batches_min)
{
    timing.cpu = cpu_now(&watch);
    uint64_t start = clock_now();
    do {
        if (timing.each_ns.samples + 1 >= batches_min && timing.elapsed_ns >= length)
            last_batch = rank->batches + 1;
        histogram_add(&timing.each_ns, run_batch(rank, trial) / batch_length(trial));
        timing.elapsed_ns = clock_now() - start;
        timing.operations += batch_length(trial);
    } while (rank->batches != last_batch);
    timing.cpu = cpu_since(&watch, timing.cpu);
}

static uint64_t thread_cpu_now(void)
{
    return clock_read(CLOCK_THREAD_CPUTIME_ID);
}

static json_object *probe(void)
{
    if (!probe_command)
        return NULL;
    FILE *output = popen(probe_command, "r");
    json_object *answer = output ? json_object_from_fd(fileno(output)) : NULL;
    if (!answer || pclose(output))
        fail("the command given to --probe failed, or printed no JSON");
    return answer;
}

/* Each run has new data, so that no result can be left over from the one before. */
static void run(struct rank *rank, struct trial trial, uint64_t length, unsigned batches_min)
{
    unsigned salt = rank->batches;
    upload_input(rank, trial.size, salt);
    meet();
    if (rank->number == 0) {
        json_object_put(timing.before);
        json_object_put(timing.after);
        timing = (struct timing){.before = probe()};
    }
    meet();
    uint64_t cpu = thread_cpu_now();
    if (rank->number == 0) {
        lead_batches(rank, trial, length, batches_min);
    } else {
        do
            run_batch(rank, trial);
        while (rank->batches != last_batch);
    }
    rank->cpu_ns = thread_cpu_now() - cpu;
    meet();
    if (rank->number == 0)
        timing.after = probe();
    if (!unchecked)
        check_output(rank, trial.size, salt);
}

static void report_timing(struct trial trial)
{
    double each_ns = (double)histogram_percentile(&timing.each_ns, 50);
    timing.cpu.own -= MIN(timing.cpu.own, ranks[0].cpu_ns + ranks[1].cpu_ns);
    json_object *row =
        json_append_object(json_put_array(report, trial.pause ? "after_pause" : "all_reduce"));
    json_put_number(row, "size", trial.size);
    json_put_number(row, "operations", timing.operations);
    json_put_real(row, "median_us", each_ns / MICROSECOND);
    json_put_real(row, "gb_per_second", (double)trial.size / each_ns);
    json_put_cost(row, timing.elapsed_ns, timing.cpu);
    if (probe_command) {
        json_object_object_add(row, "before", json_object_get(timing.before));
        json_object_object_add(row, "after", json_object_get(timing.after));
    }
}

static void measure(struct rank *rank, struct trial trial, uint64_t warm_up)
{
    watchdog_set_activity("all-reduce of %zu bytes", trial.size);
    run(rank, trial, warm_up, 1);
    run(rank, trial, duration, trial.pause ? TIMED_PAUSES_MIN : TIMED_BATCHES_MIN);
    if (rank->number == 0)
        report_timing(trial);
}

static size_t largest_size(void)
{
    size_t largest = 0;
    for (unsigned i = 0; i < sizes.count; i++)
        largest = MAX(largest, sizes.bytes[i]);
    return largest;
}

static void *new_window(const struct rank *rank)
{
    void *address, *window;
    if (!rank->nccl.add_window)
        fail("this NCCL has no windows");
    require_nccl(rank, rank->nccl.allocate(&address, largest_size()), "allocating");
    require_nccl(
        rank,
        rank->nccl.add_window(rank->communicator, address, largest_size(), &window, NCCL_SYMMETRIC),
        "registering a window");
    return address;
}

static void *run_rank(void *argument)
{
    struct rank *rank = argument;
    require_cuda(driver.context_set(context), "setting the context");
    require_nccl(rank, rank->nccl.join(&rank->communicator, RANKS, job_id, rank->number),
                 "joining");
    if (scatters) {
        rank->input = new_window(rank);
        rank->output = new_window(rank);
    }
    meet();
    for (unsigned i = 0; i < sizes.count; i++) {
        /* Some plugins connect lazily, so the first warm-up is longer. */
        measure(rank, (struct trial){sizes.bytes[i], 0},
                i ? duration / 3 : MAX(duration, 200 * MILLISECOND));
        if (i == 0 && pause_length)
            measure(rank, (struct trial){sizes.bytes[i], pause_length}, 0);
    }
    return NULL;
}

/* NCCL and its plugin read their environment for the first communicator, so make one of one rank.
 * It lives on, which keeps the plugin loaded. */
static void prepare_rank(struct rank *rank)
{
    watchdog_set_activity("starting the NCCL of rank %d", rank->number);
    setenv("NCCL_HOSTID", rank->number ? "node1" : "node0", 1);
    for (unsigned i = 0; i < rank->variable_count; i++)
        putenv(rank->variables[i]);
    rank->nccl = nccl_load(rank->library);
    if (rank->number && rank->nccl.library == ranks[0].nccl.library)
        usage_error("each rank needs its own copy of NCCL");

    struct nccl_id id;
    void *alone;
    require_nccl(rank, rank->nccl.new_id(&id), "starting");
    require_nccl(rank, rank->nccl.join(&alone, 1, id, 0), "starting");
    require_cuda(driver.stream_create(&rank->stream, STREAM_NON_BLOCKING), "making a stream");
    require_cuda(driver.allocate(&rank->input, largest_size()), "allocating");
    require_cuda(driver.allocate(&rank->output, largest_size()), "allocating");
    rank->host = allocate_or_fail(1, largest_size());
}

static void start_cuda(void)
{
    watchdog_set_activity("starting CUDA");
    /* If the ranks' streams shared a hardware queue, one kernel would wait for the other. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    /* Connecting allocates, so have it done before any kernel runs. */
    setenv("NCCL_RUNTIME_CONNECT", "0", 0);

    char name[128];
    driver = driver_load();
    require_cuda(driver.init(0), "starting");
    require_cuda(driver.device_name(name, sizeof name, 0), "starting");
    require_cuda(driver.context_retain(&context, 0), "starting");
    require_cuda(driver.context_set(context), "starting");
    json_put_text(report, "gpu", name);
}

static void add_variable(int rank_count, char *assignment)
{
    if (!rank_count || !strchr(assignment, '=') ||
        ranks[rank_count - 1].variable_count == VARIABLES_MAX)
        usage_error("a --rank is followed by up to %d of --env NAME=VALUE", VARIABLES_MAX);
    struct rank *rank = &ranks[rank_count - 1];
    rank->variables[rank->variable_count++] = assignment;
}

static void parse_options(int argc, char **argv)
{
    static const struct option options[] = {
        {"sizes", required_argument, NULL, 's'},
        {"seconds", required_argument, NULL, 't'},
        {"watch", required_argument, NULL, 'w'},
        {"pause", required_argument, NULL, 'p'},
        {"probe", required_argument, NULL, 'c'},
        {"unchecked", no_argument, NULL, 'u'},
        {"rank", required_argument, NULL, 'r'},
        {"env", required_argument, NULL, 'e'},
        {"scatter", no_argument, NULL, 'x'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    int rank_count = 0;
    sizes = parse_sizes("--sizes", "8,1M,64M");
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) >= 0;) {
        if (option == 's') {
            sizes = parse_sizes("--sizes", optarg);
        } else if (option == 't') {
            duration = parse_seconds("--seconds", optarg);
        } else if (option == 'w') {
            cpu_watch_add(&watch, optarg);
        } else if (option == 'p') {
            pause_length = parse_seconds("--pause", optarg);
        } else if (option == 'c') {
            probe_command = optarg;
        } else if (option == 'u') {
            unchecked = true;
        } else if (option == 'x') {
            scatters = true;
        } else if (option == 'r' && rank_count < RANKS) {
            ranks[rank_count] = (struct rank){.number = rank_count, .library = optarg};
            rank_count++;
        } else if (option == 'e') {
            add_variable(rank_count, optarg);
        } else if (option == 'h') {
            fputs(help, stdout);
            exit(EXIT_SUCCESS);
        } else {
            usage_error("wrong usage");
        }
    }
    if (rank_count < RANKS || optind < argc)
        usage_error("give --rank twice, and no other arguments than options");
    for (unsigned i = 0; i < sizes.count; i++)
        if (sizes.bytes[i] % sizeof(uint32_t))
            usage_error("sizes are multiples of 4");
}

int main(int argc, char **argv)
{
    parse_options(argc, argv);
    watchdog_start(TIMEOUT);
    report = json_object_new_object();
    /* NCCL logs to stdout, which is for the JSON alone. */
    int json_fd = dup(STDOUT_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    setlinebuf(stdout);
    start_cuda();
    for (int i = 0; i < RANKS; i++)
        prepare_rank(&ranks[i]);

    int version;
    watchdog_set_activity("connecting the ranks");
    require_nccl(&ranks[0], ranks[0].nccl.version(&version), "starting");
    require_nccl(&ranks[0], ranks[0].nccl.new_id(&job_id), "starting");
    json_put_number(report, "nccl_version", version);

    pthread_t second;
    if (pthread_barrier_init(&barrier, NULL, RANKS) ||
        pthread_create(&second, NULL, run_rank, &ranks[1]))
        fail("cannot start the second rank's thread");
    run_rank(&ranks[0]);
    pthread_join(second, NULL);
    int error = json_object_to_fd(json_fd, report, JSON_C_TO_STRING_PRETTY);
    /* Taking four communicators down would only add to a comparison's time. */
    _exit(error ? EXIT_FAILURE : EXIT_SUCCESS);
}
