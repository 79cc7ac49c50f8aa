/* Each node's NODE/sys and NODE/dev/infiniband, below the fabric's directory. The command thread.
 */
#pragma once

#include "tests/nic/fabric/model.h"

void sysfs_create(void);
void sysfs_update(const struct nic *nic);
