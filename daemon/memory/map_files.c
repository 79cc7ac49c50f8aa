#include "daemon/memory/map_files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/memory/map_hints.h"

enum {
    /* The job's other threads may split or merge a mapping while it is being opened. */
    ATTEMPTS = 8
};

#define NOT_ANONYMOUS "the range is not shared anonymous memory"
#define CHANGED "the mapping changed while it was being opened"

/* The file behind one mapping. The handle is O_PATH, so opening it had no side effects. */
struct backing {
    int handle;
    struct stat file;
    /* Of the range's first byte. */
    uint64_t offset;
};

/* Whether it is shared anonymous memory that the job could write, whatever mprotect says now. */
static bool is_anonymous(const char *link, struct backing *backing)
{
    char path[32], name[32] = "";
    struct stat about_link;
    snprintf(path, sizeof path, "/proc/self/fd/%d", backing->handle);
    return readlink(path, name, sizeof name - 1) > 0 && strcmp(name, "/dev/zero (deleted)") == 0 &&
           fstat(backing->handle, &backing->file) == 0 &&
           backing->file.st_dev == maps_shared_memory_device() && lstat(link, &about_link) == 0 &&
           about_link.st_mode & S_IWUSR;
}

/* It succeeds only if a mapping has exactly that extent. */
static bool open_backing(pid_t pid, struct extent extent, struct backing *backing,
                         struct error *why)
{
    char link[96];
    snprintf(link, sizeof link, "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid, extent.start,
             extent.end);
    backing->handle = open(link, O_PATH | O_CLOEXEC);
    if (backing->handle < 0 && errno == ENOENT)
        return failed(why, ERROR_HOST_MEMORY, CHANGED);
    if (backing->handle < 0)
        return failed(
            why, ERROR_HOST_MEMORY,
            "cannot open /proc/PID/map_files: %s (it takes Linux 5.9's CAP_CHECKPOINT_RESTORE, and "
            "for other users CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH)",
            strerror(errno));
    if (is_anonymous(link, backing))
        return true;
    close(backing->handle);
    return failed(why, ERROR_HOST_MEMORY, NOT_ANONYMOUS);
}

static uint64_t whole_pages(uint64_t size)
{
    return roundup(size, (uint64_t)getpagesize());
}

static bool read_proc(pid_t pid, const char *name, uint64_t offset, void *bytes, size_t size)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool whole = fd >= 0 && pread(fd, bytes, size, (off_t)offset) == (ssize_t)size;
    if (fd >= 0)
        close(fd);
    return whole;
}

/* It brings the page in. */
static bool can_read(pid_t pid, uint64_t address)
{
    return read_proc(pid, "mem", address, &(char){0}, 1);
}

/* The page tables tell this without the maps. */
static bool is_private(pid_t pid, uint64_t address)
{
    const uint64_t present = UINT64_C(1) << 63, of_a_file = UINT64_C(1) << 61;
    uint64_t entry, place = address / (uint64_t)getpagesize() * sizeof entry;
    return can_read(pid, address) && read_proc(pid, "pagemap", place, &entry, sizeof entry) &&
           (entry & (present | of_a_file)) == present;
}

/* Only the maps say at which offset a mapping starts. But one that is as long as its file, and
 * whose last page lies within that file, can start only at 0. So a guess needs no maps. */
static bool try_guess(const struct map_request *request, struct extent guess,
                      struct backing *backing)
{
    if (guess.end <= request->address || request->length > guess.end - request->address ||
        !open_backing(request->pid, guess, backing, &(struct error){0}))
        return false;
    backing->offset = request->address - guess.start;
    if (whole_pages((uint64_t)backing->file.st_size) == guess.end - guess.start &&
        can_read(request->pid, guess.end - 1))
        return true;
    close(backing->handle);
    return false;
}

static bool guess(const struct map_request *request, struct backing *backing)
{
    uint64_t page = (uint64_t)getpagesize();
    struct extent hint, own_pages = {request->address / page * page,
                                     whole_pages(request->address + request->length)};
    return try_guess(request, own_pages, backing) ||
           (map_hints_find(request->pid, request->address, &hint) &&
            try_guess(request, hint, backing));
}

/* madvise, mlock and mprotect split a mapping into pieces that still follow on in one file. */
static bool pieces_cover(struct maps *maps, const struct mapping *first, uint64_t end)
{
    struct mapping piece = *first;
    for (uint64_t reached; (reached = piece.end) < end;)
        if (!maps_next(maps, reached, &piece) || piece.start != reached || !piece.shared ||
            piece.device != first->device || piece.inode != first->inode ||
            piece.offset != first->offset + (reached - first->start))
            return false;
    return true;
}

static bool search(const struct map_request *request, struct maps *maps, struct backing *backing,
                   struct error *why)
{
    struct mapping first;
    if (!maps->is_indexed && is_private(request->pid, request->address))
        return failed(why, ERROR_HOST_MEMORY, NOT_ANONYMOUS);
    bool found = (maps->is_indexed ? maps_next : map_hints_scan)(maps, request->address, &first) &&
                 first.start <= request->address;
    if (found && !first.shared)
        return failed(why, ERROR_HOST_MEMORY, NOT_ANONYMOUS);
    uint64_t end = request->address + request->length;
    if (!found || end < request->address || !pieces_cover(maps, &first, end))
        return failed(why, ERROR_HOST_MEMORY, "the range is not within one of the job's mappings");
    if (!maps->is_indexed)
        map_hints_keep(request->pid, maps);
    if (!open_backing(request->pid, (struct extent){first.start, first.end}, backing, why))
        return false;
    backing->offset = first.offset + (request->address - first.start);
    if (backing->file.st_ino == first.inode && backing->file.st_dev == first.device)
        return true;
    close(backing->handle);
    return failed(why, ERROR_HOST_MEMORY, CHANGED);
}

static bool find(const struct map_request *request, struct backing *backing, struct error *why)
{
    struct maps maps;
    if (!maps_open(&maps, request->pid))
        return failed(why, ERROR_HOST_MEMORY,
                      "cannot read /proc/%d/maps: %s (it takes CAP_SYS_PTRACE)", request->pid,
                      strerror(errno));
    bool found =
        (!maps.is_indexed && guess(request, backing)) || search(request, &maps, backing, why);
    maps_close(&maps);
    return found;
}

static bool may_map(const struct map_request *request, const struct backing *backing,
                    struct error *why)
{
    uint64_t size = (uint64_t)backing->file.st_size;
    if (backing->file.st_uid != request->uid)
        return failed(why, ERROR_HOST_MEMORY, "the memory belongs to another user");
    /* mremap can make a mapping longer than its file. */
    if (backing->offset > size || request->length > size - backing->offset)
        return failed(why, ERROR_HOST_MEMORY, "the range runs past the end of its memory");

    /* While the process lives, its number cannot have gone to another. */
    struct pollfd exited = {.fd = request->pidfd, .events = POLLIN};
    return (request->pidfd >= 0 && poll(&exited, 1, 0) == 0) ||
           failed(why, ERROR_HOST_MEMORY, "the job has exited");
}

int map_files_open(const struct map_request *request, uint64_t *offset, struct error *why)
{
    struct backing backing;
    char path[32];
    int fd = -1;
    for (unsigned attempt = 1; !find(request, &backing, why); attempt++)
        if (attempt == ATTEMPTS || strcmp(why->text, CHANGED) != 0)
            return -1;
    *offset = backing.offset;
    snprintf(path, sizeof path, "/proc/self/fd/%d", backing.handle);
    if (may_map(request, &backing, why) && (fd = open(path, O_RDWR | O_CLOEXEC)) < 0)
        error_set(why, ERROR_HOST_MEMORY, "cannot reopen the memory: %s", strerror(errno));
    close(backing.handle);
    return fd;
}
