/* Two ranks that put to each other, get and signal in every context, and check that each signal
 * comes once, whole and after its data, and that no put lands after it. The test's process. */
#pragma once

#include "tests/integration/windows.h"

struct exchange {
    const struct memory_kind *data, *words;
    uint64_t word_flags;
    size_t largest_put;
};

/* Between `near` and `far`. It goes on until exchange_finish. */
void exchange_start(struct exchange given);
/* Waits until it has done a lap that began after this call. */
void exchange_await_lap(void);
void exchange_finish(void);
/* All of that, while the daemons are killed in turn, at random moments. */
void exchange_through_kills(struct exchange given, unsigned kills);
