#include "daemon/fabric/ledger.h"

#include <stdio.h>

enum {
    HOLDERS_NAMED = 4
};

void account_open(struct account *account, struct ledger *ledger, const char *holder)
{
    *account = (struct account){.ledger = ledger};
    snprintf(account->holder, sizeof account->holder, "%s", holder);
    pthread_mutex_lock(&ledger->lock);
    list_append(&ledger->accounts, &account->in_ledger);
    pthread_mutex_unlock(&ledger->lock);
}

void account_close(struct account *account)
{
    pthread_mutex_lock(&account->ledger->lock);
    list_remove(&account->in_ledger);
    pthread_mutex_unlock(&account->ledger->lock);
}

bool account_take(struct account *account, unsigned budget)
{
    struct ledger *ledger = account->ledger;
    pthread_mutex_lock(&ledger->lock);
    bool fits = !budget || ledger->total < budget;
    ledger->total += fits;
    account->count += fits;
    pthread_mutex_unlock(&ledger->lock);
    return fits;
}

void account_return(struct account *account)
{
    pthread_mutex_lock(&account->ledger->lock);
    account->ledger->total--;
    account->count--;
    pthread_mutex_unlock(&account->ledger->lock);
}

static struct account *largest_of(struct list *accounts)
{
    struct account *largest = NULL;
    LIST_EACH (struct account, account, accounts, in_ledger) {
        if (!largest || account->count > largest->count)
            largest = account;
    }
    return largest;
}

void ledger_explain(struct ledger *ledger, struct reason *why)
{
    struct list named = {0};
    pthread_mutex_lock(&ledger->lock);
    unsigned left = ledger->total;
    reason_set(why, "%s; queue pairs held by ferryd: %u", why->text, left);
    for (int i = 0; i < HOLDERS_NAMED && !list_is_empty(&ledger->accounts); i++) {
        struct account *account = largest_of(&ledger->accounts);
        reason_set(why, "%s, %u for %s", why->text, account->count, account->holder);
        left -= account->count;
        list_remove(&account->in_ledger);
        list_append(&named, &account->in_ledger);
    }
    while (!list_is_empty(&named))
        list_append(&ledger->accounts, list_pop(&named));
    pthread_mutex_unlock(&ledger->lock);
    if (left)
        reason_set(why, "%s, %u for others", why->text, left);
}
