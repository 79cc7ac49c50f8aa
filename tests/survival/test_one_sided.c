/* Puts, gets and signals through the exported tables, on any fabric. GPU memory is staged.
 *
 * usage: test_one_sided [--kills N] [CASE...] */
#include <dlfcn.h>

#include "tests/integration/exchange.h"
#include "tests/survival/tools.h"

static unsigned kills;

static void prepare(void)
{
    near = with_fake_gpus(FERRYD_NEW(NEAR, "gpu.mode=staged"));
    far = with_fake_gpus(FERRYD_NEW(FAR, "gpu.mode=staged"));
    scene_prepare();
}

static void run_exchange(struct exchange plan)
{
    uint64_t signals = ferryd_stats(near)->one_sided_signals;
    exchange_start(plan);
    exchange_await_lap();
    exchange_finish();
    scene_settle();
    const Ferry__Stats *stats = ferryd_stats(near);
    CHECK(stats->one_sided_signals > signals && stats->one_sided_signals == stats->one_sided_puts &&
          stats->one_sided_puts == 3 * stats->one_sided_gets);
    CHECK(!has_event(near, "error", "") && !has_event(far, "error", ""));
}

static void host_memory_is_exact(void)
{
    run_exchange((struct exchange){&shared_memory, &private_memory, GIN_STRICT_ORDER, 600 * KIB});
}

static void nccls_signal_words_are_moved_to_where_they_can_be_reached(void)
{
    run_exchange(
        (struct exchange){&vmm_memory, &signal_words, GIN_STRICT_ORDER | GIN_NEVER_RESET, MIB + 3});
}

static void signals_reach_any_window_on_the_gpu(void)
{
    run_exchange((struct exchange){&private_memory, &vmm_memory, 0, 100 * KIB});
}

static void refuse(const struct member *self, enum net_result result, void **request,
                   const char *reason)
{
    if (result == NET_SUCCESS)
        result = member_try_wait(self, *request);
    CHECK(result == NET_INVALID_USAGE || result == NET_INVALID_ARGUMENT);
    CHECK_SAYS(job_warning(), reason);
}

static void make_mistakes(void)
{
    struct member self = member_of_pair(0), other;
    struct buffer window = window_new(&self, &shared_memory, 8 * KIB, 0);
    void *handle = window.region, *set = self.set, *request, *behind;
    member_listen(&other, 0);
    member_connect(&other, &other, 1);
    struct buffer foreign = window_new(&other, &shared_memory, KIB, 0);

    /* The peer's window is the smaller, and at first its size is not known. */
    enum net_result result = gin->iput(set, 0, 0, handle, 8, 4 * KIB - 7, handle, 1, &request);
    behind = member_signal(&self, 0, 1, &window, 0, 100);
    partner_meet();
    refuse(&self, result, &request, "outside rank 1's window, which has 4096 bytes");
    refuse(&self, NET_SUCCESS, &behind, "outside rank 1's window");
#define REFUSE(call, reason, ...) \
    refuse(&self, gin->call(set, __VA_ARGS__, &request), &request, reason)
    REFUSE(iget, "a get of 1 bytes at offset 4096", 0, 4 * KIB, handle, 1, 0, handle, 1);
    REFUSE(iput, "outside rank 1's", 0, 0, handle, 8, UINT64_MAX - 3, handle, 1);
    REFUSE(iput, "outside this rank's", 0, 8 * KIB, handle, 1, 0, handle, 1);
    REFUSE(iput, "limit of 1 GiB", 0, 0, handle, (size_t)1 << 32, 0, handle, 1);
    REFUSE(iput, "has no rank 2", 0, 0, handle, 8, 0, handle, 2);
    REFUSE(iput, "no such context", CONTEXTS, 0, handle, 8, 0, handle, 1);
    REFUSE(iput, "no window", 0, 0, NULL, 8, 0, handle, 1);
    REFUSE(iput, "no window", 0, 0, handle, 8, 0, foreign.region, 1);
    REFUSE(iput, "no window", 0, 0, handle, 8, 0, (char *)handle + 1, 1);
    REFUSE(iput_signal, "a signal of 8", 0, 0, NULL, 0, 0, NULL, 1, 4 * KIB, handle, 1, GIN_ADD);
    REFUSE(iput_signal, "multiple of 8", 0, 0, NULL, 0, 0, NULL, 1, 4, handle, 1, GIN_ADD);
    REFUSE(iput_signal, "increments or adds", 0, 0, NULL, 0, 0, NULL, 1, 0, handle, 1, 3);
    member_wait(&self, member_signal(&self, 0, 1, &window, 0, 1));
    CHECK(!member_has_error(&self));

    partner_meet();
    /* A signal is finished once it is sent, which can be before or after its refusal arrives. */
    result = member_try_wait(&self, member_signal(&self, 0, 1, &window, 0, 1));
    if (result != NET_SUCCESS)
        refuse(&self, result, NULL, "had deregistered");
    AWAIT(member_has_error(&self));
    REFUSE(iput, "had deregistered", 0, 0, handle, 8, 0, handle, 1);
    partner_meet();
    window_free(&self, &window);
    window_free(&other, &foreign);
    member_close(&self);
    member_close(&other);
}

/* It never polls. */
static void suffer_mistakes(void)
{
    struct member self = member_of_pair(1);
    partner_meet();
    struct buffer window = window_new(&self, &shared_memory, 4 * KIB, 0);
    AWAIT(window_word(&window, 0));
    assert_int_equal(window_word(&window, 0), 1);
    struct buffer rest = buffer_part(&window, 8, window.size - 8);
    CHECK(buffer_is_all(&rest, 0));
    window_free(&self, &window);
    partner_meet();
    partner_meet();
    CHECK(!member_has_error(&self));
    member_close(&self);
}

static void a_mistake_is_an_error_for_its_maker_alone(void)
{
    pair_run(near, make_mistakes, far, suffer_mistakes);
    scene_settle();
}

static void use_a_ring_in_a_large_group(void)
{
    enum {
        RANKS = 1024,
        PRESENT = 7,
        IN_FLIGHT = 2 * NET_REQUESTS_MAX * 8,
    };
    static struct member members[RANKS];
    static void *requests[IN_FLIGHT];
    struct buffer windows[PRESENT];
    gin_start();
    for (unsigned rank = 0; rank < PRESENT; rank++)
        member_listen(&members[rank], rank);
    for (unsigned rank = 0; rank < PRESENT; rank++) {
        member_connect(&members[rank], members, RANKS);
        windows[rank] = window_new(&members[rank], &shared_memory, 8, 0);
    }
    /* Each has its two ends to itself, and one that waits for the next peer. */
    CHECK(ferryd_report(own_ferryd())->n_connections <= 3 * (size_t)PRESENT);
    for (unsigned i = 0; i < IN_FLIGHT; i++)
        requests[i] = member_signal(members, 0, i < PRESENT ? i : 1, windows, 0, 1);
    for (unsigned i = 0; i < IN_FLIGHT; i++)
        member_wait(members, requests[i]);
    for (unsigned rank = 0; rank < PRESENT; rank++)
        AWAIT(window_word(&windows[rank], 0) == (rank == 1 ? IN_FLIGHT - PRESENT + 1 : 1));
    CHECK(ferryd_report(own_ferryd())->n_connections <= (3 + 4) * (size_t)PRESENT);
    for (unsigned rank = 0; rank < PRESENT; rank++) {
        window_free(&members[rank], &windows[rank]);
        member_close(&members[rank]);
    }
}

static void only_peers_in_use_cost_connections(void)
{
    rank_run(near, use_a_ring_in_a_large_group);
    scene_settle();
}

static void signal_and_leave(void)
{
    struct member self = member_of_pair(1);
    struct buffer window = window_new(&self, &shared_memory, 64 * KIB, 0);
    void *untested;
    memset(window.bytes, 7, window.size);
    partner_meet();
    OK(gin->iput_signal(self.set, 0, 8, window.region, window.size - 8, 8, window.region, 0, 0,
                        window.region, 1, GIN_ADD, &untested));
    member_wait(&self, untested);
    member_signal(&self, 0, 0, &window, 0, 1);
    window_free(&self, &window);
    member_close(&self);
}

static void outstay(void)
{
    struct member self = member_of_pair(0);
    struct buffer window = window_new(&self, &shared_memory, 64 * KIB, 0);
    void *request;
    partner_meet();
    AWAIT(window_word(&window, 0) == 2);
    CHECK(window.bytes[window.size - 1] == 7);
    rank_pause();
    CHECK(!member_has_error(&self));
    enum net_result result =
        gin->iget(self.set, 0, 0, window.region, 8, 0, window.region, 1, &request);
    CHECK((result ?: member_try_wait(&self, request)) == NET_REMOTE_ERROR);
    CHECK_SAYS(job_warning(), "of rank 0 with rank 1");
    window_free(&self, &window);
    member_close(&self);
}

static void a_rank_that_leaves_fails_only_what_is_asked_of_it_later(void)
{
    struct pair pair = pair_start(near, outstay, far, signal_and_leave);
    rank_finish(pair.receiver);
    rank_await(pair.sender);
    ferryd_await_idle(far);
    rank_resume(pair.sender);
    rank_finish(pair.sender);
    scene_settle();
}

static void signal_self_and_rest(void)
{
    struct member self;
    gin_start();
    member_listen(&self, 0);
    member_connect(&self, &self, 1);
    struct buffer window = window_new(&self, &shared_memory, 8, 0);
    member_wait(&self, member_signal(&self, 0, 0, &window, 0, 1));
    AWAIT(window_word(&window, 0));
    rank_pause();
    window_free(&self, &window);
    member_close(&self);
}

static bool waits_for_nothing(void)
{
    const Ferry__Report *report = ferryd_report(near);
    uint64_t waited = 0;
    static uint64_t before;
    for (size_t i = 0; i < report->n_connections; i++)
        waited += report->connections[i]->waiting_for_sender_ns;
    bool is_same = waited == before;
    before = waited;
    return is_same;
}

static void an_idle_group_is_not_waiting(void)
{
    struct rank *rank = rank_start(near, signal_self_and_rest);
    rank_await(rank);
    waits_for_nothing();
    AWAIT(waits_for_nothing());
    rank_resume(rank);
    rank_finish(rank);
    scene_settle();
}

static void use_version_11(void)
{
    char handle[NET_HANDLE_SIZE];
    void *context, *listener, *group, *window, *for_gpu, *request;
    struct net_properties_v11 properties;
    int count, done = 0;
    job_start();
    const struct gin_table_v11 *old = dlsym(job.library, "ncclGinPlugin_v11");
    CHECK(old && dlsym(job.library, "ncclGinPlugin_v13"));
    OK(old->init(&context, 1, NULL));
    OK(old->devices(&count));
    OK(old->get_properties(0, &properties));
    CHECK(count && properties.v9.device_type == GIN_DEVICE_PROXY && properties.v9.group_max == 8);
    OK(old->listen(context, 0, handle, &listener));
    OK(old->connect(context, (void *[]){handle}, 1, 0, listener, &group));
    OK(old->close_listen(listener));
    struct buffer memory = buffer_allocate(&shared_memory, 24);
    memory.bytes[8] = 42;
    OK(old->reg_mr(group, memory.address, memory.size, NET_POINTER_HOST, 0, &window, &for_gpu));
    OK(old->iput_signal(group, 8, window, 1, 16, window, 0, 0, window, 5, GIN_ADD, &request));
    AWAIT(!old->progress(group) && window_word(&memory, 0) == 5);
    AWAIT(!old->test(group, request, &done) && done);
    CHECK(memory.bytes[16] == 42);
    OK(old->dereg_mr(group, window));
    OK(old->close_group(group));
    OK(old->finalize(context));
}

static void the_table_of_older_nccl_works(void)
{
    rank_run(near, use_version_11);
    scene_settle();
}

#define GIN_KERNELS "NCCL_SYM_GIN_KERNELS_ENABLE"

static void find_no_device(void)
{
    struct net_properties_v12 properties;
    int count = -1;
    gin_start();
    OK(gin->get_properties(0, &properties));
    OK(gin->devices(&count));
    CHECK(!count && properties.device_type == GIN_DEVICE_PROXY);
    assert_null(getenv(GIN_KERNELS));
}

static void turn_it_off(void)
{
    setenv("FERRY_ONE_SIDED", "0", 1);
    find_no_device();
}

static void it_is_offered_only_where_it_works_and_is_wanted(void)
{
    rank_run(FERRYD_RUN(NEAR, "gpu.mode=off"), find_no_device);
    rank_run(near, turn_it_off);
    scene_settle();
}

static void count_devices_twice(void)
{
    int count;
    gin_start();
    OK(gin->devices(&count));
    assert_string_equal(getenv(GIN_KERNELS), "0");
    setenv(GIN_KERNELS, "1", 1);
    OK(gin->devices(&count));
    assert_string_equal(getenv(GIN_KERNELS), "1");
}

static void collectives_stay_off_gin_unless_the_job_asks(void)
{
    rank_run(near, count_devices_twice);
    scene_settle();
}

static void signals_stay_exact_through_kills(void)
{
    struct exchange plans[] = {{&vmm_memory, &signal_words, GIN_STRICT_ORDER, 200 * KIB},
                               {&shared_memory, &vmm_memory, 0, 200 * KIB}};
    for (size_t i = 0; i < COUNT(plans); i++)
        exchange_through_kills(plans[i], kills / COUNT(plans));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(host_memory_is_exact),
        CASE(nccls_signal_words_are_moved_to_where_they_can_be_reached),
        CASE(signals_reach_any_window_on_the_gpu),
        CASE(a_mistake_is_an_error_for_its_maker_alone),
        CASE(only_peers_in_use_cost_connections),
        CASE(a_rank_that_leaves_fails_only_what_is_asked_of_it_later),
        CASE(an_idle_group_is_not_waiting),
        CASE(the_table_of_older_nccl_works),
        CASE(it_is_offered_only_where_it_works_and_is_wanted),
        CASE(collectives_stay_off_gin_unless_the_job_asks),
        CASE(signals_stay_exact_through_kills),
    };
    (void)argc;
    kills = take_option(argv, "--kills", 4);
    return HARNESS_RUN(argv, prepare, cases);
}
