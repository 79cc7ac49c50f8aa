/* Who holds a NIC's queue pairs, so that an error can name them. Any thread. */
#pragma once

#include <pthread.h>

#include "common/error.h"
#include "common/list.h"

/* A zeroed one is empty. */
struct ledger {
    pthread_mutex_t lock;
    struct list accounts;
    unsigned total;
};

struct account {
    struct ledger *ledger;
    struct list in_ledger;
    char holder[96];
    unsigned count;
};

void account_open(struct account *account, struct ledger *ledger, const char *holder);
void account_close(struct account *account);
/* False if the ledger's total would pass `budget`; 0 is no budget. */
bool account_take(struct account *account, unsigned budget);
void account_return(struct account *account);
/* Adds the total and the largest holders to `why`. */
void ledger_explain(struct ledger *ledger, struct error *why);
