#include "common/encoding.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The first that matches wins. None makes the text longer. */
static const struct {
    const char *fancy, *plain;
} replacements[] = {
    {"\r\r\n", "\n"}, {"\r\n", "\n"},   {"\r", "\n"},     {"\ufeff", ""},  {"\u200b", ""},
    {"\x1a", ""},     {"\u00a0", " "},  {"\u202f", " "},  {"\u3000", " "}, {"\u2018", "'"},
    {"\u2019", "'"},  {"\u201c", "\""}, {"\u201d", "\""}, {"\u2013", "-"},
};

static void replace_fancy(char *text)
{
    char *out = text;
    while (*text) {
        size_t i = 0;
        while (i < COUNT_OF(replacements) &&
               strncmp(text, replacements[i].fancy, strlen(replacements[i].fancy)) != 0)
            i++;
        if (i == COUNT_OF(replacements)) {
            *out++ = *text++;
        } else {
            text += strlen(replacements[i].fancy);
            out = mempcpy(out, replacements[i].plain, strlen(replacements[i].plain));
        }
    }
    *out = '\0';
}

/* By the byte order mark, or else by the zero half of a first character in ASCII. */
static const char *wide_encoding(const char *bytes, size_t size)
{
    if (size < 2)
        return NULL;
    if (memcmp(bytes, "\xff\xfe", 2) == 0 || !bytes[1])
        return "UTF-16LE";
    return memcmp(bytes, "\xfe\xff", 2) == 0 || !bytes[0] ? "UTF-16BE" : NULL;
}

/* `text` has room for twice *size, which becomes its length. */
static bool convert(const char *encoding, const char *bytes, size_t *size, char *text)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (converter == (iconv_t)-1)
        return false;
    char *in = (char *)bytes, *out = text;
    size_t room = 2 * *size;
    bool converted = iconv(converter, &in, size, &out, &room) != (size_t)-1;
    iconv_close(converter);
    *size = (size_t)(out - text);
    return converted;
}

char *encoding_make_plain(const char *bytes, size_t size, struct error *why)
{
    char *text = calloc(2 * size + 1, 1);
    if (!text) {
        (void)out_of_memory(why);
        return NULL;
    }
    const char *wide = wide_encoding(bytes, size);
    if (!wide)
        memcpy(text, bytes, size);
    if ((wide && !convert(wide, bytes, &size, text)) || strlen(text) != size) {
        error_set(why, ERROR_SETTINGS, "this is not a text file; save it as UTF-8");
        free(text);
        return NULL;
    }
    replace_fancy(text);
    return text;
}

char *encoding_read_file(FILE *file, struct error *why)
{
    char *bytes = malloc(TEXT_FILE_MAX + 1), *text = NULL;
    size_t size = bytes ? fread(bytes, 1, TEXT_FILE_MAX + 1, file) : 0;
    if (!bytes || ferror(file))
        error_set(why, ERROR_SETTINGS, "cannot read it: %s", strerror(errno));
    else if (size > TEXT_FILE_MAX)
        error_set(why, ERROR_SETTINGS, "it is over 1 MiB");
    else
        text = encoding_make_plain(bytes, size, why);
    free(bytes);
    return text;
}
