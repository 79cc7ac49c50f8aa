#include "daemon/fabric/ofi/library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/ofi/abi.h"

struct ofi_library libfabric;

static const struct {
    const char *name, *value;
    /* Correctness depends on it, so the operator's value does not count. */
    bool forced;
} environment[] = {
    {"IPATH_NO_BACKTRACE", "1", true},
    /* ferryd caches registrations itself, and libfabric's cache patches the allocator. */
    {"FI_MR_CACHE_MAX_COUNT", "0", true},
    {"FI_MR_CACHE_MONITOR", "disabled", true},
    {"FI_MR_CUDA_CACHE_MONITOR_ENABLED", "0", true},
    /* A packet that the provider saved could reach another endpoint of the same domain. */
    {"FI_NET_MAX_SAVED", "0", true},
    {"FI_TCP_MAX_SAVED", "0", true},
    /* What is read ahead reaches the job by memcpy, which can store an LL flag before its data. */
    {"FI_NET_PREFETCH_RBUF_SIZE", "0", true},
    {"FI_TCP_PREFETCH_RBUF_SIZE", "0", true},
    /* Every operation carries a buffer of this size, for saved packets. */
    {"FI_TCP_MAX_RX_SIZE", "128", false},
    {"FI_NET_DISABLE_AUTO_PROGRESS", "1", true},
    {"FI_TCP_DISABLE_AUTO_PROGRESS", "1", true},
    /* Shared memory would bypass the NIC, and with it the flush. */
    {"FI_EFA_ENABLE_SHM_TRANSFER", "0", true},
    /* An emulated write that does not fit a packet is fetched; efa.c says why. */
    {"FI_EFA_INTER_MIN_READ_WRITE_SIZE", "8193", true},
    {"FI_EFA_USE_HUGE_PAGE", "0", false},
    /* Without a shared receive queue, rxm crashes if a connection closes as something arrives. */
    {"FI_OFI_RXM_USE_SRX", "1", true},
    /* rxm sizes an endpoint's buffers and completion queue by these. */
    {"FI_UNIVERSE_SIZE", "64", false},
    {"FI_OFI_RXM_MSG_RX_SIZE", "256", false},
    {"FI_OFI_RXM_COMP_PER_PROGRESS", "32", false},
};

void ofi_set_environment(void)
{
    static bool is_set;
    if (is_set)
        return;
    is_set = true;
    for (size_t i = 0; i < COUNT_OF(environment); i++)
        setenv(environment[i].name, environment[i].value, environment[i].forced);
    /* Providers are asked for by name; these would only hide them. */
    unsetenv("FI_PROVIDER");
    unsetenv("FI_NET_IFACE");
    unsetenv("FI_TCP_IFACE");
    unsetenv("HFI_BACKTRACE");
}

bool ofi_library_load(struct error *why)
{
    if (libfabric.version)
        return true;
    ofi_set_environment();
    void *handle = dlopen("libfabric.so.1", RTLD_NOW);
    if (!handle)
        return failed(why, ERROR_NIC, "cannot load libfabric: %s", dlerror());

    struct ofi_library found = {
        .version = dlsym(handle, "fi_version"),
        .getinfo = dlsym(handle, "fi_getinfo"),
        .dupinfo = dlsym(handle, "fi_dupinfo"),
        .freeinfo = dlsym(handle, "fi_freeinfo"),
        .fabric = dlsym(handle, "fi_fabric"),
        .strerror = dlsym(handle, "fi_strerror"),
    };
    if (!found.version || !found.getinfo || !found.dupinfo || !found.freeinfo || !found.fabric ||
        !found.strerror)
        return failed(why, ERROR_NIC, "libfabric.so.1 lacks some of libfabric's functions");
    uint32_t version = found.version();
    if (version < FI_VERSION(1, 17))
        return failed(why, ERROR_NIC, "libfabric is version %u.%u, and ferryd needs 1.17 or later",
                      FI_MAJOR(version), FI_MINOR(version));
    libfabric = found;
    return true;
}

void ofi_describe_version(char *text, size_t size)
{
    *text = '\0';
    if (libfabric.version)
        snprintf(text, size, "%u.%u", FI_MAJOR(libfabric.version()), FI_MINOR(libfabric.version()));
}

uint32_t ofi_api_version(void)
{
    return libfabric.version() < OFI_API_VERSION ? libfabric.version() : OFI_API_VERSION;
}

#ifdef __SANITIZE_ADDRESS__
/* libfabric 1.17 leaks for each endpoint, and for each connection that it accepts. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libfabric.so\n";
}

const char *__lsan_default_options(void);
const char *__lsan_default_options(void)
{
    return "print_suppressions=0";
}
#endif
