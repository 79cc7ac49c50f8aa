#include "daemon/server/reserve.h"

#include <sys/eventfd.h>
#include <unistd.h>

/* Each is a file of its own, since the whole system may run out of those too. */
void reserve_refill(struct reserve *reserve)
{
    while (reserve->count < RESERVE_FDS &&
           (reserve->fds[reserve->count] = eventfd(0, EFD_CLOEXEC)) >= 0)
        reserve->count++;
}

bool reserve_spend(struct reserve *reserve, bool for_operator)
{
    if (reserve->count <= (for_operator ? 0 : RESERVE_FDS / 2))
        return false;
    close(reserve->fds[--reserve->count]);
    return true;
}

void reserve_free(struct reserve *reserve)
{
    while (reserve_spend(reserve, true)) {
    }
}
