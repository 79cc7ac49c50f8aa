/* Stands for a vendor's RDMA library that does not suit the node. */
#include <stdlib.h>

__attribute__((constructor)) static void refuse_to_load(void)
{
    abort();
}
