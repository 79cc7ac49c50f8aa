#include "common/list.h"
#include "daemon/base/map.h"
#include "tests/unit/unit.h"

enum {
    KEYS = 300
};

/* Keys that differ only in high bits, only in low bits, or as the addresses of rings do. */
static uint64_t key_of(unsigned number)
{
    return number % 3 == 0   ? (uint64_t)(number + 1) << 52
           : number % 3 == 1 ? number
                             : number * 20480;
}

static void compare_with_an_array(unsigned seed)
{
    static bool present[KEYS];
    struct map map = {0};
    size_t count = 0;
    map_seed(seed * UINT64_C(0x9e3779b97f4a7c15));
    for (unsigned step = 0; step < 3000; step++) {
        unsigned number = (unsigned)rand_r(&seed) % KEYS;
        if (present[number])
            map_remove(&map, key_of(number));
        else
            map_put(&map, key_of(number), &present[number]);
        present[number] = !present[number];
        count += present[number] ? 1 : -1;
        assert_int_equal(map.count, count);
        for (unsigned i = step % 7; i < KEYS; i += 7)
            assert_ptr_equal(map_get(&map, key_of(i)), present[i] ? &present[i] : NULL);
    }
    for (unsigned i = 0; i < KEYS; i++)
        map_remove(&map, key_of(i));
    memset(present, 0, sizeof present);
    assert_true(!map.count && !map.entries);
}

TEST(a_map_agrees_with_an_array_and_ends_with_no_memory)
{
    for (unsigned seed = 0; seed < 10; seed++)
        compare_with_an_array(seed);
}

TEST(key_zero_and_absent_keys_are_never_found)
{
    struct map map = {0};
    assert_null(map_get(&map, 1));
    map_remove(&map, 1);
    map_put(&map, UINT64_MAX, &map);
    assert_null(map_get(&map, 0));
    map_remove(&map, 0);
    assert_ptr_equal(map_get(&map, UINT64_MAX), &map);
    map_remove(&map, UINT64_MAX);
}

struct letter {
    char value;
    struct list in_word;
};

static const char *spell(struct list *word)
{
    static char text[8];
    size_t length = 0;
    LIST_EACH (struct letter, letter, word, in_word)
        text[length++] = letter->value;
    text[length] = '\0';
    return text;
}

TEST(a_list_keeps_its_order)
{
    struct letter a = {.value = 'a'}, b = {.value = 'b'}, c = {.value = 'c'};
    struct list word = {0};
    assert_true(list_is_empty(&word));
    assert_string_equal(spell(&word), "");
    list_prepend(&word, &b.in_word);
    list_append(&word, &c.in_word);
    list_prepend(&word, &a.in_word);
    list_ensure(&word, &b.in_word);
    assert_string_equal(spell(&word), "abc");
    assert_ptr_equal(LIST_POP(&word, struct letter, in_word), &a);
    assert_false(list_is_linked(&a.in_word));
    list_remove(&a.in_word);
    list_ensure(&word, &a.in_word);
    assert_string_equal(spell(&word), "bca");
}

TEST(a_loop_may_remove_the_member_that_it_is_at)
{
    struct letter letters[] = {{.value = 'a'}, {.value = 'b'}, {.value = 'c'}};
    struct list word = {0};
    for (size_t i = 0; i < COUNT_OF(letters); i++)
        list_append(&word, &letters[i].in_word);
    LIST_EACH (struct letter, letter, &word, in_word)
        if (letter->value != 'b')
            list_remove(&letter->in_word);
    assert_string_equal(spell(&word), "b");
    list_remove(&letters[1].in_word);
    assert_true(list_is_empty(&word));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_map_agrees_with_an_array_and_ends_with_no_memory),
        cmocka_unit_test(key_zero_and_absent_keys_are_never_found),
        cmocka_unit_test(a_list_keeps_its_order),
        cmocka_unit_test(a_loop_may_remove_the_member_that_it_is_at),
    };
    return cmocka_run_group_tests_name("containers", tests, NULL, NULL);
}
