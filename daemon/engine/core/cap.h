/* Bandwidth caps. Messages go whole, and each is paid for by the wait before the next. Any worker.
 */
#pragma once

#include "daemon/engine/core/shared.h"

bool caps_allow(struct job_ctx *job_ctx, bool sends, uint64_t now);
/* A negative amount gives back what was charged too much. */
void caps_charge(const struct job_ctx *job_ctx, bool sends, int64_t bytes, uint64_t now);
