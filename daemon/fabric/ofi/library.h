/* libfabric, loaded on first use.
 *
 * Distributions link it to libraries whose constructors sleep and install signal handlers. Loading
 * it late lets ferryd switch the handlers off, and spares other nodes the wait. */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include "common/error.h"

/* All else in libfabric is reached through the objects that these return. */
struct ofi_library {
    typeof(fi_version) *version;
    typeof(fi_getinfo) *getinfo;
    typeof(fi_dupinfo) *dupinfo;
    typeof(fi_freeinfo) *freeinfo;
    typeof(fi_fabric) *fabric;
    typeof(fi_strerror) *strerror;
};

/* Zeroed until loaded; any thread may read it afterwards. */
extern struct ofi_library libfabric;

/* Sets the variables that libfabric reads. The first call must come before any thread starts. */
void ofi_set_environment(void);
/* Calls that. Does nothing if `libfabric` is already filled. One thread at a time. */
bool ofi_library_load(struct error *why);
/* MAJOR.MINOR, or empty if it is not loaded. */
void ofi_describe_version(char *text, size_t size);
/* The newest API that both ferryd and the library have. */
uint32_t ofi_api_version(void);
