#include "common/text.h"

#include <stdbool.h>
#include <stdint.h>

static bool is_printable(uint32_t code)
{
    bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool surrogate = code >= 0xd800 && code < 0xe000;
    bool reorders_text = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return !control && !surrogate && !reorders_text && code <= 0x10ffff;
}

/* The bytes of the printable character at `at`, or 0. */
static int printable_length(const unsigned char *at)
{
    static const uint32_t shortest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*at < 0x80)
        return is_printable(*at);
    if (*at < 0xc0 || *at >= 0xf8)
        return 0;
    int length = *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
    uint32_t code = *at & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    return code >= shortest[length] && is_printable(code) ? length : 0;
}

void text_make_plain(char *text)
{
    while (*text) {
        int length = printable_length((const unsigned char *)text);
        if (length)
            text += length;
        else
            *text++ = '?';
    }
}
