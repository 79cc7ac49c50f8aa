/* Remembers how memory was made or imported. An entry is made after the driver's call and removed
 * before it, so that the lock is never held in the driver. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/list.h"
#include "tests/nic/cuda/shim.h"

/* Among `handles`, the "address" is a cuMem handle, and the size is 1. */
struct entry {
    struct list in_all;
    struct allocation allocation;
};

static struct list handles, mappings;
/* Handles that their owner takes for unshareable. One stays until its number is used again. */
static struct list disguised;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int copy_fd(int fd)
{
    return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static void remember(struct list *list, struct allocation allocation)
{
    struct entry *entry = malloc(sizeof *entry);
    if (!entry)
        abort();
    entry->allocation = allocation;
    pthread_mutex_lock(&lock);
    list_append(list, &entry->in_all);
    pthread_mutex_unlock(&lock);
}

/* Forgets one entry that starts in the range, since legacy memory may be opened many times. */
static bool forget(struct list *list, uint64_t address, uint64_t size)
{
    struct entry *found = NULL;
    pthread_mutex_lock(&lock);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that list_remove changes the head. */
    LIST_EACH (struct entry, entry, list, in_all)
        if (entry->allocation.address - address < size)
            found = entry;
    if (found)
        list_remove(&found->in_all);
    pthread_mutex_unlock(&lock);
    if (!found)
        return false;
    if (found->allocation.fd >= 0)
        close(found->allocation.fd);
    free(found);
    return true;
}

static bool find(struct list *list, uint64_t address, struct allocation *found)
{
    bool any = false;
    pthread_mutex_lock(&lock);
    LIST_EACH (struct entry, entry, list, in_all) {
        if (address - entry->allocation.address >= entry->allocation.size)
            continue;
        *found = entry->allocation;
        any = found->fd < 0 || (found->fd = copy_fd(found->fd)) >= 0;
        break;
    }
    pthread_mutex_unlock(&lock);
    return any;
}

bool imports_find(uint64_t address, struct allocation *found)
{
    return find(&mappings, address, found);
}

int shim_ipc_open(uint64_t *address, struct cuda_ipc_handle handle, unsigned flags)
{
    uint64_t base;
    size_t size;
    int result = shim_driver()->ipc_open(address, handle, flags);
    if (result == CUDA_OK && shim_driver()->address_range(&base, &size, *address) == CUDA_OK)
        remember(&mappings, (struct allocation){*address, base + size - *address, -1, handle});
    return result;
}

int shim_ipc_close(uint64_t address)
{
    forget(&mappings, address, 1);
    return shim_driver()->ipc_close(address);
}

/* A real NIC takes a dma-buf of unshareable memory, but ours must import it. */
int shim_vmm_create(uint64_t *handle, size_t size, const struct cuda_allocation *wanted,
                    uint64_t flags)
{
    struct cuda_allocation kind = *wanted;
    bool disguises = !kind.handle_types && kind.location_type == CUDA_LOCATION_DEVICE;
    kind.handle_types |= disguises ? CUDA_HANDLE_POSIX_FD : 0;
    int result = shim_driver()->vmm_create(handle, size, &kind, flags);
    if (result == CUDA_OK)
        forget(&disguised, *handle, 1);
    if (result == CUDA_OK && disguises)
        remember(&disguised, (struct allocation){.address = *handle, .size = 1, .fd = -1});
    return result;
}

int shim_vmm_export(void *fd, uint64_t handle, int type, uint64_t flags)
{
    struct allocation found;
    return find(&disguised, handle, &found) ? INVALID_VALUE
                                            : shim_driver()->vmm_export(fd, handle, type, flags);
}

int shim_vmm_import(uint64_t *handle, void *shared, int type)
{
    int result = shim_driver()->vmm_import(handle, shared, type);
    int fd =
        result == CUDA_OK && type == CUDA_HANDLE_POSIX_FD ? copy_fd((int)(intptr_t)shared) : -1;
    if (fd >= 0)
        remember(&handles, (struct allocation){.address = *handle, .size = 1, .fd = fd});
    return result;
}

int shim_vmm_release(uint64_t handle)
{
    forget(&handles, handle, 1);
    return shim_driver()->vmm_release(handle);
}

int shim_vmm_map(uint64_t address, size_t size, size_t offset, uint64_t handle, uint64_t flags)
{
    struct allocation imported;
    int result = shim_driver()->vmm_map(address, size, offset, handle, flags);
    if (result == CUDA_OK && find(&handles, handle, &imported))
        remember(&mappings,
                 (struct allocation){.address = address, .size = size, .fd = imported.fd});
    return result;
}

int shim_vmm_unmap(uint64_t address, size_t size)
{
    while (forget(&mappings, address, size))
        continue;
    return shim_driver()->vmm_unmap(address, size);
}
