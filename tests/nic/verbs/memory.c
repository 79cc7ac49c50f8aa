/* Protection domains and memory regions. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "tests/nic/cuda/peermem.h"
#include "tests/nic/verbs/library.h"

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct message message = {.command = ALLOC_PD};
    struct ibv_pd *pd = malloc(sizeof *pd);
    if (!pd || command(context, &message)) {
        free(pd);
        return NULL;
    }
    *pd = (struct ibv_pd){context, message.handle};
    return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    int error = command_on(pd->context, DEALLOC_PD, pd->handle);
    if (!error)
        free(pd);
    return error;
}

static struct ibv_mr *make_region(struct ibv_pd *pd, struct message *message, int fd, void *address)
{
    struct ibv_mr *mr = malloc(sizeof *mr);
    message->mr.pd = pd->handle;
    if (!mr || command_with(pd->context, message, &(struct fds){fd >= 0, {fd}}, NULL)) {
        free(mr);
        return NULL;
    }
    *mr = (struct ibv_mr){.context = pd->context,
                          .pd = pd,
                          .addr = address,
                          .length = message->mr.length,
                          .handle = message->handle,
                          .lkey = message->mr.lkey,
                          .rkey = message->mr.rkey};
    return mr;
}

static bool can_read(char *address)
{
    char byte;
    return process_vm_readv(getpid(), &(struct iovec){&byte, 1}, 1, &(struct iovec){address, 1}, 1,
                            0) == 1;
}

/* Faults the pages in, and fails where pinning them would. */
static bool can_pin(char *address, size_t length, unsigned access)
{
    int advice = access & IBV_ACCESS_LOCAL_WRITE ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    size_t lead = (uintptr_t)address % getpagesize();
    if (madvise(NULL, 0, advice) != 0)
        return can_read(address) && can_read(address + length - 1);
    return madvise(address - lead, lead + length, advice) == 0;
}

/* Only a process that has loaded CUDA can have GPU addresses. */
static int export_peer_memory(uint64_t address, size_t length)
{
    void *cuda = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!cuda)
        return -1;
    __typeof__(emulated_peermem_export) *export = dlsym(cuda, "emulated_peermem_export");
    int fd = export ? export(address, length) : -1;
    dlclose(cuda);
    return fd;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                                unsigned access)
{
    struct message message = {
        .command = REG_MR,
        .mr = {.access = access, .start = (uintptr_t)address, .length = length, .iova = iova}};
    int fd = -1;
    if (length && !can_pin(address, length, access)) {
        fd = export_peer_memory((uintptr_t)address, length);
        message.mr.kind = fd < 0 ? EMU_HOST : EMU_PEERMEM;
        message.mr.unreachable = fd < 0;
    }
    struct ibv_mr *mr = make_region(pd, &message, fd, address);
    if (fd >= 0)
        close(fd);
    return mr;
}

struct ibv_mr *(ibv_reg_mr_iova)(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                                 int access)
{
    return ibv_reg_mr_iova2(pd, address, length, iova, access);
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *address, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

static struct ibv_mr *register_dmabuf(enum emu_memory kind, struct ibv_pd *pd, uint64_t offset,
                                      size_t length, uint64_t iova, int fd, int access)
{
    struct message message = {
        .command = REG_DMABUF_MR,
        .mr = {.kind = kind, .access = access, .start = offset, .length = length, .iova = iova}};
    return make_region(pd, &message, fcntl(fd, F_GETFD) < 0 ? -1 : fd, (void *)offset);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    return register_dmabuf(EMU_DMABUF, pd, offset, length, iova, fd, access);
}

struct ibv_mr *emulated_data_direct_register(struct ibv_pd *pd, uint64_t offset, size_t length,
                                             uint64_t iova, int fd, int access)
{
    return register_dmabuf(EMU_DATA_DIRECT, pd, offset, length, iova, fd, access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    int error = command_on(mr->context, DEREG_MR, mr->handle);
    if (!error)
        free(mr);
    return error;
}
