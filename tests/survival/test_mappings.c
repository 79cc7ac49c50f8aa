/* The helper's search for the memory at an address, on new kernels and on old ones. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/memory/map_files.h"
#include "tests/survival/tools.h"

#define PAGE ((size_t)getpagesize())

static struct error why;

static uint8_t *map_at(void *address, size_t pages, int sharing)
{
    uint8_t *memory = mmap(address, pages * PAGE, PROT_READ | PROT_WRITE,
                           sharing | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static int open_own(const void *address, size_t size, uint64_t *offset)
{
    int pidfd = (int)syscall(SYS_pidfd_open, getpid(), 0);
    int fd = map_files_open(
        &(struct map_request){getpid(), pidfd, geteuid(), (uintptr_t)address, size}, offset, &why);
    close(pidfd);
    return fd;
}

/* What is written through the file must show at the first byte and at the last. */
static void expect_mapped(const uint8_t *address, size_t size)
{
    static uint8_t mark;
    uint64_t offset;
    int fd = open_own(address, size, &offset);
    if (fd < 0)
        FAIL("%s", why.text);
    for (size_t at = 0; at < size; at += size - 1) {
        mark = address[at] + 1;
        CHECK(pwrite(fd, &mark, 1, (off_t)(offset + at)) == 1 && address[at] == mark);
    }
    close(fd);
}

static void expect_refused(const uint8_t *address, size_t size, const char *reason)
{
    CHECK(open_own(address, size, &(uint64_t){0}) < 0);
    CHECK_SAYS(why.text, reason);
}

static void move(void *from, size_t pages, void *to, size_t new_pages)
{
    CHECK(mremap(from, pages * PAGE, new_pages * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
}

static void split(void)
{
    uint8_t *memory = map_at(NULL, 16, MAP_SHARED);
    expect_mapped(memory + 8, 15 * PAGE);
    CHECK(madvise(memory + PAGE, PAGE, MADV_DONTFORK) == 0);
    CHECK(syscall(SYS_mlock, memory + 3 * PAGE, PAGE) == 0);
    CHECK(mprotect(memory + 5 * PAGE, PAGE, PROT_NONE) == 0);
    CHECK(mprotect(memory, PAGE, PROT_READ) == 0);
    expect_mapped(memory, 16 * PAGE);
    expect_mapped(memory, PAGE);
    expect_mapped(memory + 3 * PAGE, PAGE);
    expect_mapped(memory + 3 * PAGE + 8, 9 * PAGE);

    map_at(memory + 8 * PAGE, 1, MAP_SHARED);
    expect_refused(memory, 16 * PAGE, "not within");
    CHECK(munmap(memory + 8 * PAGE, PAGE) == 0);
    expect_refused(memory, 16 * PAGE, "not within");
    expect_mapped(memory + 9 * PAGE, 7 * PAGE);
}

static void remap(void)
{
    uint8_t *memory = map_at(NULL, 4, MAP_SHARED), *spare = map_at(NULL, 4, MAP_PRIVATE);
    expect_mapped(memory + PAGE, PAGE);
    map_at(memory, 4, MAP_SHARED);
    expect_mapped(memory + PAGE, PAGE);
    map_at(memory, 4, MAP_PRIVATE);
    expect_refused(memory + PAGE, PAGE, "not shared anonymous");
    map_at(memory, 4, MAP_SHARED);
    expect_mapped(memory + PAGE, PAGE);

    /* The same extent of the same file, but from its second page on. */
    move(memory + PAGE, 3, spare, 4);
    move(spare, 4, memory, 4);
    expect_mapped(memory + PAGE, PAGE);
    expect_refused(memory, 4 * PAGE, "past the end");

    /* Two halves change places. */
    memory = map_at(NULL, 4, MAP_SHARED);
    spare = map_at(NULL, 2, MAP_PRIVATE);
    CHECK(madvise(memory, 2 * PAGE, MADV_DONTFORK) == 0);
    expect_mapped(memory, 2 * PAGE);
    move(memory, 2, spare, 2);
    move(memory + 2 * PAGE, 2, memory, 2);
    move(spare, 2, memory + 2 * PAGE, 2);
    expect_mapped(memory, 2 * PAGE);
    expect_mapped(memory + 2 * PAGE, 2 * PAGE);
    expect_refused(memory, 4 * PAGE, "not within");
}

static void search_among_many(void)
{
    enum {
        BUFFERS = 1000,
        LINE_SIZE = 100,
    };
    static uint8_t *buffers[BUFFERS];
    uint8_t *room = map_at(NULL, 4 * BUFFERS, MAP_PRIVATE);
    for (size_t i = 0; i < BUFFERS; i++)
        buffers[i] = map_at(room + 4 * i * PAGE, 3, MAP_SHARED);
    uint64_t before = process_number(getpid(), "io", "rchar:", 10);
    for (size_t i = 0; i < BUFFERS; i++) {
        expect_mapped(buffers[i] + PAGE, 64);
        expect_mapped(buffers[BUFFERS - 1 - i], 3 * PAGE);
        expect_refused(buffers[i] + 3 * PAGE, PAGE, "not shared anonymous");
    }
    uint64_t lines = (process_number(getpid(), "io", "rchar:", 10) - before) / LINE_SIZE;
    assert_in_range(lines, 0, 20 * BUFFERS);
}

static void on_both_kernels(void (*body)(void))
{
    for (int old = 0, status; old < 2; old++) {
        pid_t child = child_fork();
        if (!child) {
            if (old)
                pose_as_old_kernel();
            body();
            _exit(0);
        }
        AWAIT(child_has_ended(&child, &status));
        assert_int_equal(status, 0);
    }
}

static void a_split_mapping_is_still_mapped(void)
{
    on_both_kernels(split);
}

static void a_remap_is_always_seen(void)
{
    on_both_kernels(remap);
}

static void the_maps_are_not_read_again_for_each_buffer(void)
{
    on_both_kernels(search_among_many);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_IF(a_split_mapping_is_still_mapped, needs_mapping),
        CASE_IF(a_remap_is_always_seen, needs_mapping),
        CASE_IF(the_maps_are_not_read_again_for_each_buffer, needs_mapping),
    };
    (void)argc;
    return HARNESS_RUN(argv, NULL, cases);
}
