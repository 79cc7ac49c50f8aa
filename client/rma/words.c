#include "client/rma/words.h"

#include <inttypes.h>

#include "client/rma/links.h"

struct word *words_join(struct words *words, uint32_t window, uint64_t offset)
{
    struct word *word = words->each;
    if (words->has_begun)
        return NULL;
    while (word < words->each + words->count && (word->window != window || word->offset != offset))
        word++;
    if (word == words->each + ROUND_WORDS)
        return NULL;
    if (word == words->each + words->count)
        words->each[words->count++] = (struct word){.window = window, .offset = offset};
    return word;
}

static struct window *window_of(const struct group *group, const struct word *word)
{
    return group_window(group, word->window, word->offset, sizeof word->sum);
}

static uint64_t *scratch_of(const struct group *group, const struct word *word)
{
    return &group_block(group)->words[word - group->words.each];
}

/* If there is no room for the send, the word stays as it is. */
static bool move(struct group *group, struct word *word, enum word_state next, struct error *error)
{
    struct buffer on_gpu = window_buffer(window_of(group, word), word->offset, sizeof word->sum);
    struct buffer on_host = block_buffer(&group->own, scratch_of(group, word), sizeof word->sum);
    bool writes = next == WORD_WRITING;
    if (writes)
        *scratch_of(group, word) = word->before + word->sum;
    if (!client_send(group->words.link.end, writes ? &on_host : &on_gpu, &word->send, error))
        return false;
    if (!word->send)
        return true;
    word->state = next;
    return client_receive(group->words.receiver, writes ? &on_gpu : &on_host, 1, &word->receive,
                          error);
}

static bool start(struct group *group, struct word *word, struct error *error)
{
    const struct window *window = window_of(group, word);
    if (!window || !word->sum)
        word->state = WORD_WRITTEN;
    if (word->state == WORD_UNREAD && window->known && window->known[word->offset / 8]) {
        word->before = window->known[word->offset / 8] - 1;
        word->state = WORD_READ;
    }
    return word->state == WORD_WRITTEN || move(group, word,
                                               word->state == WORD_READ     ? WORD_WRITING
                                               : word->state == WORD_UNREAD ? WORD_READING
                                                                            : WORD_CHECKING,
                                               error);
}

/* Only this thread adds to the word, and the GPU can only reset it to 0. */
static bool resolve_doubt(const struct window *window, struct word *word, uint64_t now,
                          struct error *error)
{
    word->state = now == word->before ? WORD_READ : WORD_WRITTEN;
    return now || word->before || window->never_reset ||
           failed(error, ERROR_NO_RECOVERY,
                  "a fault has interrupted a signal to the word at offset %" PRIu64
                  ". That is 0 as before, but the GPU may have seen the signal and reset the "
                  "word, so the signal can be neither repeated nor dropped",
                  word->offset);
}

/* A message that a fault has touched arrives empty. */
static bool take_result(struct group *group, struct word *word, bool has_moved, struct error *error)
{
    const struct window *window = window_of(group, word);
    uint64_t value = *scratch_of(group, word);
    group->moves++;
    if (word->state == WORD_WRITING) {
        group->words.owes_flush = true;
        word->state = has_moved ? WORD_WRITTEN : WORD_IN_DOUBT;
    } else if (!has_moved) {
        word->state = word->state == WORD_READING ? WORD_UNREAD : WORD_IN_DOUBT;
    } else if (word->state == WORD_READING) {
        word->before = value;
        word->state = WORD_READ;
    } else if (window && !resolve_doubt(window, word, value, error)) {
        return false;
    }
    if (window && window->known && word->state == WORD_WRITTEN)
        window->known[word->offset / 8] = word->before + word->sum + 1;
    return true;
}

static bool test(struct request **request, int *size, struct error *error)
{
    bool done = false, is_sound = !*request || client_test(*request, &done, size, error);
    if (done)
        *request = NULL;
    return is_sound;
}

static bool collect(struct group *group, bool *is_busy, struct error *error)
{
    for (struct word *word = group->words.each; word < group->words.each + group->words.count;
         word++) {
        int size = -1;
        if (!test(&word->receive, &size, error) || !test(&word->send, NULL, error) ||
            (size >= 0 && !take_result(group, word, size, error)))
            return false;
        *is_busy |= word->receive || word->send;
    }
    return true;
}

/* The next write or read must not pass these. */
static bool flush(struct group *group, struct error *error)
{
    struct words *words = &group->words;
    struct buffer any = {0};
    for (const struct word *word = words->each; word < words->each + words->count; word++)
        if (window_of(group, word))
            any = window_buffer(window_of(group, word), word->offset, 1);
    words->owes_flush = false;
    return client_flush(words->receiver, &any, 1, &words->flush, error);
}

static bool take_turn(struct group *group, struct error *error)
{
    struct words *words = &group->words;
    bool is_busy = false, is_over = true;
    if (!link_advance(group, &words->link, group->rank, LINK_WORDS, error))
        return false;
    if (!words->link.is_ready || !words->receiver)
        return true;
    words->has_begun = true;
    if (!collect(group, &is_busy, error) || !test(&words->flush, NULL, error) ||
        (!is_busy && words->owes_flush && !flush(group, error)))
        return false;
    if (is_busy || words->flush)
        return true;
    for (struct word *word = words->each; word < words->each + words->count; word++) {
        if (!start(group, word, error))
            return false;
        is_over &= word->state == WORD_WRITTEN;
    }
    if (is_over) {
        words->count = 0;
        words->has_begun = false;
        words->round++;
    }
    return true;
}

void words_turn(struct group *group)
{
    struct error error;
    bool is_idle = !group->words.count && group->words.link.is_ready;
    if (is_idle || group->words.has_failed || take_turn(group, &error))
        return;
    group->words.has_failed = true;
    error_reword(&error, "rank %u cannot apply signals: %s", group->rank, error.text);
    group_fail(group, &error);
}
