/* Allocations, and sharing them. Legacy memory is a System V segment, which its number names, and
 * VMM memory a memfd. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "common/list.h"
#include "tests/integration/fake_cuda/state.h"

enum {
    LEGACY_MAGIC = 0x46414b45,
    PERMISSIONS = PROT_READ | PROT_WRITE,
};

struct memory {
    enum fake_memory kind;
    int gpu, segment, fd;
    size_t size;
    unsigned references;
    bool imported, on_host;
};

/* GPU addresses, followed by as many again where the same bytes can be touched. */
struct reservation {
    struct list in_all;
    uint64_t address;
    size_t size;
};

struct mapping {
    struct list in_all;
    uint64_t address, id;
    struct memory *memory;
    bool accessible;
};

struct legacy_handle {
    int magic, gpu, segment;
};

static struct list reservations, mappings;
static unsigned imports, handles;
static uint64_t last_id;

__attribute__((destructor)) static void check_for_leaks(void)
{
    REQUIRE(imports == 0 && handles == 0 && list_is_empty(&reservations));
}

static struct reservation *find_reservation(uint64_t address)
{
    LIST_EACH (struct reservation, each, &reservations, in_all)
        if (address - each->address < each->size)
            return each;
    return NULL;
}

static struct mapping *find_mapping(uint64_t address)
{
    LIST_EACH (struct mapping, each, &mappings, in_all)
        if (address - each->address < each->memory->size)
            return each;
    return NULL;
}

void *fake_gpu_bytes(uint64_t address)
{
    LOCKED;
    const struct reservation *reservation = find_reservation(address);
    REQUIRE(reservation);
    return (void *)(address + reservation->size);
}

void *memory_resolve(uint64_t address, size_t size, int gpu)
{
    for (uint64_t at = address; at < address + size;) {
        const struct mapping *mapping = find_mapping(at);
        REQUIRE(mapping && mapping->accessible && mapping->memory->gpu == gpu);
        at = mapping->address + mapping->memory->size;
    }
    return fake_gpu_bytes(address);
}

bool memory_is_own(uint64_t address)
{
    const struct mapping *mapping = find_mapping(address);
    return mapping && !mapping->memory->imported;
}

static bool is_legacy(const struct memory *memory)
{
    return memory->fd < 0;
}

static struct memory *keep(struct memory memory)
{
    struct memory *kept = malloc(sizeof *kept);
    REQUIRE(kept);
    *kept = memory;
    imports += memory.imported;
    return kept;
}

static void drop(struct memory *memory)
{
    if (--memory->references)
        return;
    if (!is_legacy(memory))
        close(memory->fd);
    imports -= memory->imported;
    free(memory);
}

static void *map_nothing(void *place, size_t size)
{
    place =
        mmap(place, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1, 0);
    REQUIRE(place != MAP_FAILED);
    return place;
}

int fake_vmm_reserve(uint64_t *address, size_t size, size_t alignment, uint64_t wish,
                     uint64_t flags)
{
    LOCKED;
    if (!size || size % (size_t)getpagesize() || alignment || wish || flags)
        return INVALID_VALUE;
    struct reservation *reservation = malloc(sizeof *reservation);
    REQUIRE(reservation);
    *address = (uintptr_t)map_nothing(NULL, 2 * size);
    *reservation = (struct reservation){.address = *address, .size = size};
    list_append(&reservations, &reservation->in_all);
    return CUDA_OK;
}

int fake_vmm_unreserve(uint64_t address, size_t size)
{
    LOCKED;
    struct reservation *reservation = find_reservation(address);
    REQUIRE(reservation && reservation->address == address && reservation->size == size);
    LIST_EACH (struct mapping, each, &mappings, in_all)
        REQUIRE(each->address - address >= size);
    munmap((void *)address, 2 * size);
    list_remove(&reservation->in_all);
    free(reservation);
    return CUDA_OK;
}

static void attach(void *place, const struct memory *memory)
{
    REQUIRE(place == (is_legacy(memory) ? shmat(memory->segment, place, SHM_REMAP)
                                        : mmap(place, memory->size, PERMISSIONS,
                                               MAP_SHARED | MAP_FIXED, memory->fd, 0)));
}

static void map(uint64_t address, struct memory *memory, bool accessible)
{
    struct mapping *mapping = malloc(sizeof *mapping);
    REQUIRE(mapping && !find_mapping(address));
    REQUIRE(find_reservation(address) == find_reservation(address + memory->size - 1));
    attach(fake_gpu_bytes(address), memory);
    if (memory->imported && getenv("FAKE_CUDA_PEERMEM"))
        attach((void *)address, memory);
    *mapping = (struct mapping){{0}, address, ++last_id, memory, accessible};
    memory->references++;
    list_append(&mappings, &mapping->in_all);
}

int fake_vmm_map(uint64_t address, size_t size, size_t offset, uint64_t handle, uint64_t flags)
{
    LOCKED;
    struct memory *memory = (struct memory *)handle;
    if (size != memory->size || offset || flags)
        return INVALID_VALUE;
    map(address, memory, false);
    return CUDA_OK;
}

int fake_vmm_unmap(uint64_t address, size_t size)
{
    LOCKED;
    struct mapping *mapping = find_mapping(address);
    REQUIRE(mapping && mapping->address == address && mapping->memory->size == size);
    REQUIRE(!copies_touch(address, size));
    map_nothing(fake_gpu_bytes(address), size);
    map_nothing((void *)address, size);
    list_remove(&mapping->in_all);
    drop(mapping->memory);
    free(mapping);
    return CUDA_OK;
}

int fake_vmm_allow(uint64_t address, size_t size, const struct cuda_access *access, size_t count)
{
    LOCKED;
    bool for_cpu = count == 2 && access[1].location_type == CUDA_LOCATION_HOST_NUMA;
    REQUIRE(count == 1U + for_cpu && access->location_type == CUDA_LOCATION_DEVICE);
    for (uint64_t at = address; at < address + size;) {
        struct mapping *mapping = find_mapping(at);
        if (!mapping || mapping->memory->gpu != flip_ordinal(access->device) ||
            (for_cpu && !mapping->memory->on_host))
            return INVALID_VALUE;
        if (for_cpu)
            attach((void *)at, mapping->memory);
        mapping->accessible = access->flags == CUDA_ACCESS_READ_WRITE;
        at += mapping->memory->size;
    }
    return CUDA_OK;
}

static int new_file(const char *name, size_t size)
{
    int fd = memfd_create(name, 0);
    REQUIRE(fd >= 0 && ftruncate(fd, (off_t)size) == 0);
    return fd;
}

static void allocate_part(uint64_t address, enum fake_memory kind, size_t size)
{
    struct memory memory = {.kind = kind, .gpu = current_gpu(), .fd = -1, .size = size};
    if (kind == FAKE_VMM || kind == FAKE_VMM_UNSHAREABLE || kind == FAKE_VMM_BAD_FD)
        memory.fd = new_file(memory.gpu ? "gpu1" : "gpu0", size);
    else
        memory.segment = shmget(IPC_PRIVATE, size, 0600);
    map(address, keep(memory), true);
    /* It goes with its last mapping, and until then others can still attach it. */
    if (is_legacy(&memory))
        shmctl(memory.segment, IPC_RMID, NULL);
}

uint64_t fake_gpu_allocate(enum fake_memory kind, size_t part_size, unsigned count)
{
    LOCKED;
    uint64_t address;
    REQUIRE(fake_vmm_reserve(&address, part_size * count, 0, 0, 0) == CUDA_OK);
    for (unsigned i = 0; i < count; i++)
        allocate_part(address + i * part_size, kind, part_size);
    return address;
}

void fake_gpu_renew(uint64_t address)
{
    LOCKED;
    const struct mapping *mapping = find_mapping(address);
    REQUIRE(mapping);
    struct memory old = *mapping->memory;
    fake_vmm_unmap(address, old.size);
    allocate_part(address, old.kind, old.size);
}

int fake_allocate(uint64_t *address, size_t size)
{
    *address = fake_gpu_allocate(FAKE_LEGACY, size, 1);
    return CUDA_OK;
}

void fake_gpu_free(uint64_t address)
{
    LOCKED;
    const struct reservation *reservation = find_reservation(address);
    REQUIRE(reservation);
    LIST_EACH (struct mapping, each, &mappings, in_all)
        if (each->address - address < reservation->size)
            fake_vmm_unmap(each->address, each->memory->size);
    fake_vmm_unreserve(address, reservation->size);
}

unsigned fake_gpu_mappers(uint64_t address)
{
    LOCKED;
    struct shmid_ds about;
    const struct mapping *mapping = find_mapping(address);
    REQUIRE(mapping && shmctl(mapping->memory->segment, IPC_STAT, &about) == 0);
    return (unsigned)about.shm_nattch;
}

int fake_pointer_attribute(void *value, int attribute, uint64_t address)
{
    LOCKED;
    const struct mapping *mapping = find_mapping(address);
    REQUIRE(attribute == CUDA_POINTER_BUFFER_ID || attribute == CUDA_POINTER_DEVICE);
    if (mapping && attribute == CUDA_POINTER_BUFFER_ID)
        *(uint64_t *)value = mapping->id;
    else if (mapping)
        *(int *)value = flip_ordinal(mapping->memory->gpu);
    return mapping ? CUDA_OK : INVALID_VALUE;
}

int fake_address_range(uint64_t *base, size_t *size, uint64_t address)
{
    LOCKED;
    const struct mapping *mapping = find_mapping(address);
    current_gpu();
    if (!mapping)
        return NOT_FOUND;
    *base = mapping->address;
    *size = mapping->memory->size * (mapping->memory->kind == FAKE_LEGACY_BAD_SIZE ? 2 : 1);
    return CUDA_OK;
}

/* A file of the right size, which no NIC takes. */
int fake_export_range(void *fd, uint64_t address, size_t size, int type, uint64_t flags)
{
    LOCKED;
    if ((address | size) % (size_t)getpagesize() || type != CUDA_RANGE_DMABUF_FD ||
        flags & ~CUDA_RANGE_OVER_PCIE)
        return INVALID_VALUE;
    memory_resolve(address, size, current_gpu());
    *(int *)fd = new_file("dmabuf", size);
    return CUDA_OK;
}

int fake_ipc_export(struct cuda_ipc_handle *handle, uint64_t address)
{
    LOCKED;
    const struct mapping *mapping = find_mapping(address);
    if (!mapping || mapping->address != address || !is_legacy(mapping->memory))
        return INVALID_VALUE;
    const struct memory *memory = mapping->memory;
    struct legacy_handle named = {LEGACY_MAGIC, memory->gpu, memory->segment};
    *handle = (struct cuda_ipc_handle){0};
    if (memory->kind != FAKE_LEGACY_BAD_HANDLE)
        memcpy(handle, &named, sizeof named);
    return CUDA_OK;
}

int fake_ipc_open(uint64_t *address, struct cuda_ipc_handle handle, unsigned flags)
{
    LOCKED;
    struct legacy_handle named;
    struct shmid_ds about;
    memcpy(&named, &handle, sizeof named);
    if (named.magic != LEGACY_MAGIC || shmctl(named.segment, IPC_STAT, &about) != 0)
        return INVALID_HANDLE;
    REQUIRE(named.gpu == current_gpu() && flags == CUDA_IPC_LAZY_PEER_ACCESS);
    LIST_EACH (struct mapping, each, &mappings, in_all)
        if (is_legacy(each->memory) && each->memory->segment == named.segment)
            return ALREADY_MAPPED;
    struct memory memory = {FAKE_LEGACY, named.gpu,       named.segment,
                            -1,          about.shm_segsz, .imported = true};
    REQUIRE(fake_vmm_reserve(address, memory.size, 0, 0, 0) == CUDA_OK);
    map(*address, keep(memory), true);
    return CUDA_OK;
}

int fake_ipc_close(uint64_t address)
{
    LOCKED;
    const struct mapping *mapping = find_mapping(address);
    REQUIRE(mapping && mapping->memory->imported && mapping->memory->gpu == current_gpu());
    fake_gpu_free(address);
    return CUDA_OK;
}

static int give_handle(uint64_t *handle, struct memory *memory)
{
    memory->references++;
    handles++;
    *handle = (uintptr_t)memory;
    return CUDA_OK;
}

int fake_vmm_create(uint64_t *handle, size_t size, const struct cuda_allocation *wanted,
                    uint64_t flags)
{
    LOCKED;
    bool on_host = wanted->location_type == CUDA_LOCATION_HOST_NUMA && wanted->device == 0;
    if (size % (size_t)getpagesize() || flags || wanted->type != CUDA_ALLOCATION_PINNED ||
        (wanted->location_type != CUDA_LOCATION_DEVICE && !on_host))
        return INVALID_VALUE;
    int gpu = on_host ? current_gpu() : flip_ordinal(wanted->device);
    bool shareable = wanted->handle_types & CUDA_HANDLE_POSIX_FD;
    return give_handle(handle,
                       keep((struct memory){shareable ? FAKE_VMM : FAKE_VMM_UNSHAREABLE, gpu,
                                            .fd = new_file(gpu ? "gpu1" : "gpu0", size),
                                            .size = size, .on_host = on_host}));
}

int fake_vmm_retain(uint64_t *handle, void *address)
{
    LOCKED;
    const struct mapping *mapping = find_mapping((uintptr_t)address);
    return !mapping || is_legacy(mapping->memory) ? INVALID_VALUE
                                                  : give_handle(handle, mapping->memory);
}

int fake_vmm_release(uint64_t handle)
{
    LOCKED;
    REQUIRE(handles);
    handles--;
    drop((struct memory *)handle);
    return CUDA_OK;
}

int fake_vmm_export(void *fd, uint64_t handle, int type, uint64_t flags)
{
    const struct memory *memory = (struct memory *)handle;
    if (memory->kind == FAKE_VMM_UNSHAREABLE || type != CUDA_HANDLE_POSIX_FD || flags)
        return INVALID_VALUE;
    *(int *)fd = memory->kind == FAKE_VMM_BAD_FD ? new_file("other", 0) : dup(memory->fd);
    return CUDA_OK;
}

int fake_vmm_import(uint64_t *handle, void *shared, int type)
{
    static const char prefix[] = "/memfd:gpu";
    LOCKED;
    char path[64], name[64] = "";
    int fd = (int)(intptr_t)shared;
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (type != CUDA_HANDLE_POSIX_FD || readlink(path, name, sizeof name - 1) < 0 ||
        strncmp(name, prefix, strlen(prefix)) != 0)
        return INVALID_HANDLE;
    return give_handle(handle, keep((struct memory){.kind = FAKE_VMM,
                                                    .gpu = name[strlen(prefix)] - '0',
                                                    .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0),
                                                    .size = (size_t)lseek(fd, 0, SEEK_END),
                                                    .imported = true}));
}
