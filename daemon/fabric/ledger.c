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

/* Keeps the largest accounts in `top`, largest first. */
static void rank(const struct account *top[HOLDERS_NAMED], const struct account *account)
{
    for (int i = 0; i < HOLDERS_NAMED && account; i++) {
        const struct account *other = top[i];
        if (!other || account->count > other->count) {
            top[i] = account;
            account = other;
        }
    }
}

void ledger_explain(struct ledger *ledger, struct error *why)
{
    const struct account *top[HOLDERS_NAMED] = {0};
    pthread_mutex_lock(&ledger->lock);
    LIST_EACH (struct account, account, &ledger->accounts, in_ledger)
        rank(top, account);
    unsigned left = ledger->total;
    error_reword(why, "%s; queue pairs held by ferryd: %u", why->text, left);
    for (int i = 0; i < HOLDERS_NAMED && top[i]; i++) {
        error_reword(why, "%s, %u for %s", why->text, top[i]->count, top[i]->holder);
        left -= top[i]->count;
    }
    pthread_mutex_unlock(&ledger->lock);
    if (left)
        error_reword(why, "%s, %u for others", why->text, left);
}
