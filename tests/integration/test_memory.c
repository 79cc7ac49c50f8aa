/* Host memory: the two ways to it, the cache, and ordinary users. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "tests/integration/scene.h"

enum {
    SOMEONE = 61234,
    SOMEONE_ELSE = 61235,
};

static const struct stream mixed = {.seed = 5, .count = 60, .size_max = 256 * KIB};

/* Of the job that ended last. */
static void check_ways(struct ferryd *ferryd, uint64_t mapped, uint64_t shadow)
{
    const Ferry__Report *report = ferryd_report(ferryd);
    const Ferry__Job *newest = report->jobs[0];
    for (size_t i = 0; i < report->n_jobs; i++)
        newest = report->jobs[i]->id > newest->id ? report->jobs[i] : newest;
    assert_int_equal(newest->ways->host_mapped, mapped);
    assert_int_equal(newest->ways->host_shadow, shadow);
}

static void shared_memory_is_mapped_and_private_memory_has_a_shadow(void)
{
    struct stream stream = mixed;
    scene_stream(near, far, &stream, &private_memory);
    check_ways(near, 1, 0);
    check_ways(far, 0, 1);
    stream.memory = &private_memory;
    scene_stream(near, far, &stream, &shared_memory);
    check_ways(near, 0, 1);
    check_ways(far, 1, 0);
}

static void mapping_can_be_turned_off(void)
{
    struct ferryd *copying = FERRYD_RUN(FAR, "memory.map_host=no");
    scene_stream(near, copying, &mixed, NULL);
    check_ways(copying, 0, 1);
}

static uid_t job_user;

static void start_as_user(void)
{
    job_load(0);
    if (!needs_root())
        child_become(job_user);
}

static void send_as_user(void)
{
    start_as_user();
    stream_as_sender(&mixed);
}

static void receive_as_user(void)
{
    start_as_user();
    stream_as_receiver(&mixed);
}

static void daemon_and_job_can_be_ordinary_users(void)
{
    struct ferryd *ordinary = FERRYD_NEW(NEAR);
    ordinary->user = needs_root() ? 0 : SOMEONE;
    ferryd_start(ordinary);
    CHECK(!ferryd_report(ordinary)->status->maps_host_memory);
    for (job_user = SOMEONE; job_user <= SOMEONE_ELSE; job_user++) {
        pair_run(ordinary, send_as_user, ordinary, receive_as_user);
        ferryd_await_idle(ordinary);
        check_ways(ordinary, 0, 1);
    }
}

static void register_beyond_the_locking_limit(void)
{
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){64 * KIB, 64 * KIB}) == 0);
    start_as_user();
    job_start();
    struct loop loop = loop_open();
    struct buffer buffer = buffer_new(loop.sender, &shared_memory, 64 * MIB);
    struct buffer from = buffer_part(&buffer, 0, 100 * KIB);
    struct buffer to = buffer_part(&buffer, buffer.size - from.size, from.size);
    loop_carry(loop, &from, &to);
    buffer_free(&buffer);
    loop_close(loop);
    OK(plugin_finalize(&job));
}

static void a_jobs_locked_memory_limit_does_not_matter(void)
{
    job_user = SOMEONE;
    rank_run(near, register_beyond_the_locking_limit);
    scene_settle();
    bool maps = ferryd_report(near)->status->maps_host_memory;
    check_ways(near, maps, !maps);
}

static const struct memory_kind *kind;
static uint64_t hits_before, misses_before;

static struct buffer register_part(const struct buffer *buffer, void *comm, size_t offset,
                                   size_t size)
{
    struct buffer part = buffer_part(buffer, offset, size);
    OK(buffer_register(&part, comm));
    return part;
}

static void check_cache(uint64_t hits, uint64_t misses, uint64_t live)
{
    const Ferry__Stats *stats = ferryd_stats(near);
    assert_int_equal(stats->cache_hits - hits_before, hits);
    assert_int_equal(stats->cache_misses - misses_before, misses);
    assert_int_equal(stats->registrations, live);
}

static void share_a_page(struct loop loop)
{
    struct buffer page = buffer_allocate(kind, 4 * KIB);
    struct buffer first = register_part(&page, loop.sender, 64, 128);
    struct buffer second = register_part(&page, loop.sender, 2048, 128);
    struct buffer overlapping = register_part(&page, loop.sender, 2100, 1000);
    check_cache(0, 3, 3);
    loop_carry(loop, &second, &first);
    loop_carry(loop, &first, &overlapping);
    buffer_deregister(&first);
    buffer_deregister(&second);
    buffer_deregister(&overlapping);
    kind->release(&page);
}

static void outlive_the_first_registration(struct loop loop)
{
    struct buffer whole = buffer_new(loop.sender, kind, MIB);
    struct buffer from = register_part(&whole, loop.receiver, 0, 70001);
    struct buffer to = register_part(&whole, loop.sender, MIB - 70001, 70001);
    check_cache(2, 1, 1);
    buffer_deregister(&whole);
    loop_carry(loop, &from, &to);
    buffer_deregister(&from);
    check_cache(2, 1, 1);
    buffer_deregister(&to);
    check_cache(2, 1, 0);
    kind->release(&whole);
}

static void replace_the_memory(struct loop loop)
{
    int sharing = kind == &shared_memory ? MAP_SHARED : MAP_PRIVATE;
    struct buffer from = buffer_new(loop.sender, kind, 64 * KIB);
    struct buffer to = buffer_new(loop.receiver, kind, 64 * KIB);
    loop_carry(loop, &from, &to);
    buffer_deregister(&to);
    CHECK(mmap(to.address, to.size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_FIXED, -1,
               0) == to.address);
    OK(buffer_register(&to, loop.receiver));
    check_cache(0, 3, 2);
    loop_carry(loop, &from, &to);
    buffer_free(&from);
    buffer_free(&to);
}

static void (*cache_case)(struct loop loop);

static void run_cache_case(void)
{
    job_start();
    struct loop loop = loop_open();
    cache_case(loop);
    loop_close(loop);
    OK(plugin_finalize(&job));
}

static void in_both_ways(void (*body)(struct loop loop))
{
    cache_case = body;
    for (int is_private = 0; is_private < 2; is_private++) {
        kind = is_private ? &private_memory : &shared_memory;
        hits_before = ferryd_stats(near)->cache_hits;
        misses_before = ferryd_stats(near)->cache_misses;
        rank_run(near, run_cache_case);
        scene_settle();
    }
}

static void sharing_a_page_is_no_hit(void)
{
    in_both_ways(share_a_page);
}

static void a_range_inside_a_registration_is_a_hit_and_keeps_it(void)
{
    in_both_ways(outlive_the_first_registration);
}

static void new_memory_at_an_old_address_is_no_hit(void)
{
    in_both_ways(replace_the_memory);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_IF(shared_memory_is_mapped_and_private_memory_has_a_shadow, needs_root),
        CASE(mapping_can_be_turned_off),
        CASE(daemon_and_job_can_be_ordinary_users),
        CASE(a_jobs_locked_memory_limit_does_not_matter),
        CASE(sharing_a_page_is_no_hit),
        CASE(a_range_inside_a_registration_is_a_hit_and_keeps_it),
        CASE(new_memory_at_an_old_address_is_no_hit),
    };
    (void)argc;
    return HARNESS_RUN(argv, scene_prepare, cases);
}
