/* A job's devices (job.h). */
#pragma once

#include "daemon/job/job.h"

void devices_add(struct job *job, const Ferry__Device *request, struct frame *frame);
struct device *devices_find(const struct job *job, uint32_t id);
/* The job has no connections left. */
void devices_remove_all(struct job *job);
/* Leaves a closed connection's traffic where the next daemon will find it. */
void device_keep_traffic(struct device *device, const struct traffic *traffic);
