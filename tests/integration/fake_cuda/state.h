/* What the fake's files share. LOCKED holds one lock over all of it, to the end of the block. */
#pragma once

#include "tests/integration/fake_cuda/fake_cuda.h"

enum {
    GPUS = 2,
    INVALID_VALUE = 1,
    NOT_INITIALIZED = 3,
    ALREADY_MAPPED = 208,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    SYSTEM_NOT_READY = 802,
};

int state_lock(void);
void state_unlock(const int *unused);
#define LOCKED __attribute__((cleanup(state_unlock), unused)) const int locked = state_lock()

_Noreturn void violation(const char *function, const char *rule);
#define REQUIRE(rule) ((rule) ? (void)0 : violation(__func__, #rule))

/* GPUs are known by a number that all processes agree on. This converts both ways. */
int flip_ordinal(int number);
/* That of the thread's context, which it must have. */
int current_gpu(void);

/* The bytes behind a range that must be wholly mapped and accessible from `gpu`. */
void *memory_resolve(uint64_t address, size_t size, int gpu);
/* This process allocated it. */
bool memory_is_own(uint64_t address);
bool copies_touch(uint64_t address, size_t size);
