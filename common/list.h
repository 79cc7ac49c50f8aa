/* An intrusive doubly linked list. A list belongs to whoever owns its head. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A head or a member. A zeroed one is an empty list, or a member of none. */
struct list {
    struct list *next, *previous;
};

#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

static inline bool list_is_empty(const struct list *head)
{
    return !head->next || head->next == head;
}

static inline bool list_is_linked(const struct list *member)
{
    return member->next;
}

static inline void list_append(struct list *head, struct list *member)
{
    if (!head->next)
        head->next = head->previous = head;
    member->previous = head->previous;
    member->next = head;
    head->previous->next = member;
    head->previous = member;
}

static inline void list_prepend(struct list *head, struct list *member)
{
    list_append(head->next ? head->next : head, member);
}

/* Appends it unless it is in a list already. */
static inline void list_ensure(struct list *head, struct list *member)
{
    if (!list_is_linked(member))
        list_append(head, member);
}

/* Does nothing to a member of no list. */
static inline void list_remove(struct list *member)
{
    if (!member->next)
        return;
    member->previous->next = member->next;
    member->next->previous = member->previous;
    member->next = member->previous = NULL;
}

/* Removes and returns the first member of a list that is not empty. */
static inline struct list *list_pop(struct list *head)
{
    struct list *first = head->next;
    head->next = first->next;
    first->next->previous = head;
    first->next = first->previous = NULL;
    return first;
}

#define LIST_FIRST(head, type, member) CONTAINER_OF((head)->next, type, member)
#define LIST_POP(head, type, member) CONTAINER_OF(list_pop(head), type, member)

static inline void *list_item(const struct list *head, struct list *at, size_t offset)
{
    return at && at != head ? (char *)at - offset : NULL;
}

/* The body may remove `item`, but no other member. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` form a declaration. */
#define LIST_EACH(type, item, head, member)                                                      \
    for (type *item = list_item(head, (head)->next, offsetof(type, member)), *after_##item;      \
         item && (after_##item = list_item(head, item->member.next, offsetof(type, member)), 1); \
         item = after_##item)
/* NOLINTEND(bugprone-macro-parentheses) */
