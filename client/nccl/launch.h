/* What torchrun, Slurm, MPI and Kubernetes tell a process of its place in the job. Any thread. */
#pragma once

#include "client/lib/attach.h"

void launch_read(struct launch *launch);
