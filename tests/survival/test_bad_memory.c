/* Clients that abuse the memory that they share with the daemon, beside one that does not. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/ring.h"
#include "tests/survival/bystander.h"
#include "tests/survival/raw.h"

/* The plugin's last fd whose name has this in it. */
static int find_fd(const char *name)
{
    int found = -1;
    DIR *fds = opendir("/proc/self/fd");
    CHECK(fds);
    for (const struct dirent *entry; (entry = readdir(fds));) {
        char target[128] = "";
        if (readlinkat(dirfd(fds), entry->d_name, target, sizeof target - 1) > 0 &&
            strstr(target, name))
            found = (int)strtol(entry->d_name, NULL, 10);
    }
    closedir(fds);
    CHECK(found >= 0);
    return found;
}

static void ring_every_bell(struct arena *arena)
{
    memset(&arena->doorbell, 0xff, sizeof arena->doorbell);
    eventfd_write(find_fd("eventfd"), 1);
}

static void scribble(void)
{
    void *sender, *receiver;
    job_start();
    job_connect_to_self(&sender, &receiver);
    int fd = find_fd("ferry-rings");
    size_t used = offsetof(struct arena, rings[2]);
    struct arena *arena = mmap(NULL, used, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(arena != MAP_FAILED);

    arena->rings[0].receives[0].count = GROUP_MAX + 1;
    SHARED_PUBLISH(arena->rings[0].receives[0].sequence, 1);
    ring_every_bell(arena);
    AWAIT(has_event(own_ferryd(), "error", "corrupted its ring"));

    job_connect_to_self(&sender, &receiver);
    CHECK(ftruncate(fd, 0) != 0 && errno == EPERM);
    used = offsetof(struct arena, rings[4]);
    CHECK((arena = mmap(NULL, used, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) != MAP_FAILED);
    rank_announce();
    for (unsigned round = 0; round < 200 || !rank_is_resumed(); round++) {
        /* Small numbers pass for sequences, regions and slots more often than random ones. */
        for (size_t i = 0; i < used / sizeof(uint32_t); i++)
            ((uint32_t *)arena)[i] = (uint32_t)(round % 2 ? random() : i % 2 ? 0 : random() % 3);
        ring_every_bell(arena);
        usleep(200);
        if (round % 8 == 0)
            CHECK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)used) == 0);
    }
}

static void scribbling_on_rings_and_bell(void)
{
    bystander_beside(scribble, 1);
}

static const Ferry__Reply *offer(struct raw *raw, const void *address, uint64_t length, int fd)
{
    static uint32_t id = 1;
    Ferry__Region region = FERRY__REGION__INIT;
    region.id = ++id;
    region.kind = fd < 0 ? FERRY__REGION__KIND__HOST : FERRY__REGION__KIND__SHADOW;
    region.address = (uintptr_t)address;
    region.length = length;
    return raw_ask(raw, RAW_REQUEST(REGION, region, &region), &fd, fd >= 0);
}

static void expect_refusal(struct raw *raw, const void *address, uint64_t length, int fd,
                           const char *reason)
{
    const char *refusal = raw_refusal(offer(raw, address, length, fd));
    CHECK_SAYS(refusal, reason);
}

static void name_other_memory(void)
{
    const size_t size = 64 * KIB;
    struct buffer inherited = buffer_allocate(&shared_memory, size);
    child_become(OTHER_USER);
    struct raw raw = raw_join(own_ferryd());
    struct buffer own = buffer_allocate(&shared_memory, size);
    const Ferry__Outcome *outcome = offer(&raw, own.address, size, -1)->outcome;
    CHECK(!outcome->failure && !outcome->use_shadow);

    const char *not_anonymous = "not shared anonymous";
    void *file = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, sealed_memfd(size), 0);
    expect_refusal(&raw, inherited.address, size, -1, "belongs to another user");
    expect_refusal(&raw, buffer_allocate(&private_memory, size).address, size, -1, not_anonymous);
    expect_refusal(&raw, file, size, -1, not_anonymous);
    expect_refusal(&raw, NULL, size, -1, "not within");
    expect_refusal(&raw, own.address + 1, size, -1, "not within");
    expect_refusal(&raw, own.address, UINT64_MAX, -1, "limits.pinned_bytes");

    void *longer = mremap(own.address, size, 2 * size, MREMAP_MAYMOVE);
    expect_refusal(&raw, longer, 2 * size, -1, "past the end");
    raw_close(&raw);
}

static void memory_that_is_not_its_own(void)
{
    bystander_beside(name_other_memory, 0);
}

static void offer_unsafe_files(void)
{
    struct raw raw = raw_join(own_ferryd());
    const int shrinkable[] = {memfd_create("unsealed", 0), open("/dev/zero", O_RDWR),
                              open("/tmp", O_TMPFILE | O_RDWR, 0600), eventfd(0, 0)};
    CHECK(ftruncate(shrinkable[0], MIB) == 0 && ftruncate(shrinkable[2], MIB) == 0);
    for (size_t i = 0; i < sizeof shrinkable / sizeof *shrinkable; i++)
        expect_refusal(&raw, NULL, KIB, shrinkable[i], "sealed against shrinking");
    expect_refusal(&raw, NULL, KIB + 1, sealed_memfd(KIB), "do not fit");
    raw_close(&raw);
}

static void files_that_could_shrink(void)
{
    bystander_beside(offer_unsafe_files, 0);
}

static void shrink(const struct buffer *buffer)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/map_files/%" PRIxPTR "-%" PRIxPTR,
             (uintptr_t)buffer->address, (uintptr_t)buffer->address + buffer->size);
    CHECK(truncate(path, 0) == 0);
}

static size_t message_size;
static bool shrinks_source;

/* A NIC holds pinned pages and notices nothing. Over TCP, the job must come to an error. */
static void shrink_under_traffic(void)
{
    void *sender, *receiver, *send, *receive;
    job_start();
    job_connect_to_self(&sender, &receiver);
    /* Static, since they are never freed. */
    static struct buffer from, to;
    from = buffer_new(sender, &shared_memory, MIB);
    to = buffer_new(receiver, &shared_memory, MIB);
    struct buffer message = buffer_part(&from, 0, message_size);
    for (struct patience patience = {0}; patience_lasts(&patience);) {
        if (job_try_receive(receiver, 1, &to, (int[]){0}, &receive) ||
            job_try_send(sender, &message, 0, &send)) {
            CHECK(patience.turns > 3);
            return;
        }
        if (patience.turns == 3)
            shrink(shrinks_source ? &from : &to);
        if (job_try_wait(receive, NULL) || job_try_wait(send, NULL)) {
            CHECK(patience.turns >= 3);
            return;
        }
    }
    FAIL("the job never got an error");
}

static void shrinking_mapped_memory_under_traffic(void)
{
    /* Copied by the engine, by the fabric, and by the kernel. The plugin itself reads a small send,
     * so shrinking that harms only the job. */
    static const size_t sizes[] = {100, 20000, MIB};
    struct rank *ranks[6];
    bystander_arrive();
    for (unsigned i = 0; i < 6; i++) {
        message_size = sizes[i / 2];
        shrinks_source = i % 2 && message_size > COPY_MAX;
        ranks[i] = rank_start(near, shrink_under_traffic);
    }
    for (unsigned i = 0; i < 6; i++)
        rank_finish(ranks[i]);
    bystander_leave();
}

static const char *needs_mapping_and_tcp(void)
{
    return needs_tcp() ? needs_tcp() : needs_mapping();
}

static void prepare(void)
{
    /* Where the kernel finds the pages gone, the connection is retried until the deadline. */
    near = FERRYD_NEW(NEAR, "engine.spin=50us", "peers.deadline=4s");
    bystander_prepare();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(scribbling_on_rings_and_bell),
        CASE_IF(memory_that_is_not_its_own, needs_mapping),
        CASE(files_that_could_shrink),
        CASE_IF(shrinking_mapped_memory_under_traffic, needs_mapping_and_tcp),
    };
    (void)argc;
    return HARNESS_RUN(argv, prepare, cases);
}
