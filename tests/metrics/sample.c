#include "tests/metrics/sample.h"

#include "daemon/base/alloc.h"

#define MESSAGE(name, ...)                                                         \
    {                                                                              \
        .base = PROTOBUF_C_MESSAGE_INIT(&ferry__##name##__descriptor), __VA_ARGS__ \
    }
#define TEXT(literal) (char *)(literal)

static Ferry__Status status =
    MESSAGE(status, .version = TEXT("1.2"), .fabric = TEXT("roce"), .gpu_mode = TEXT("auto"),
            .libfabric_version = TEXT("1.17"), .uptime_ms = 61500, .healthy = 1, .workers = 2,
            .nics_usable = 1, .nics_found = 3, .jobs = 1);

static Ferry__Counter counter =
    MESSAGE(counter, .name = TEXT("symbol_error"), .kind = TEXT("error"), .value = 3);
static Ferry__Counter *counters[] = {&counter};
static Ferry__Nic nic =
    MESSAGE(nic, .name = TEXT("mlx5_0:1"), .fabric = TEXT("roce"), .backend = TEXT("verbs"),
            .usable = 1, .up = 1, .speed_mbps = 400000, .bytes_sent = UINT64_MAX, .flaps = 5,
            .n_counters = 1, .counters = counters);
static Ferry__Nic *nics[] = {&nic};

static Ferry__Traffic traffic = MESSAGE(traffic, .bytes_sent = 10, .bytes_received = 20,
                                        .messages_sent = 30, .messages_received = 40);
static Ferry__Job running =
    MESSAGE(job, .id = 7, .user = TEXT("ann"), .process = TEXT("a\"b\\c\nd\x1b[2J\xff"),
            .container = TEXT(""), .slurm_job = TEXT("42"), .state = TEXT("running"),
            .pinned_bytes = 4096, .traffic = &traffic);
static Ferry__Job ended = MESSAGE(job, .id = 6, .state = TEXT("ended"));
static Ferry__Job *jobs[] = {&ended, &running};

static uint64_t bounds[] = {2500, 1000000}, counts[] = {1, 2, 4}, worker_bytes[] = {8, 9};
static Ferry__Histogram latency =
    MESSAGE(histogram, .n_bounds_ns = COUNT_OF(bounds), .bounds_ns = bounds,
            .n_counts = COUNT_OF(counts), .counts = counts, .sum_ns = 1500000001);
static Ferry__Ways ways = MESSAGE(ways, .host_mapped = 3, .gpu_staged = 4);
static Ferry__Stats stats =
    MESSAGE(stats, .traffic = &traffic, .ways = &ways, .cache_hits = 99, .send_latency = &latency,
            .n_worker_bytes = COUNT_OF(worker_bytes), .worker_bytes = worker_bytes);

Ferry__Report sample_report(void)
{
    return (Ferry__Report)MESSAGE(report, .status = &status, .n_nics = COUNT_OF(nics), .nics = nics,
                                  .n_jobs = COUNT_OF(jobs), .jobs = jobs, .stats = &stats);
}
