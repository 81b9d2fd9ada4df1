#include "base/ipc/late_command.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_BYTES = 128 * 1024,
    MAX_WORDS = 4096
};

static size_t measure(char *const *argv, size_t *words)
{
    size_t length = 0;
    for (*words = 0; argv[*words]; ++*words)
        length += strlen(argv[*words]) + 1;
    return length;
}

bool late_command_fits(char *const *argv)
{
    size_t words;
    return measure(argv, &words) <= MAX_BYTES && words <= MAX_WORDS;
}

void late_command_encode(char *const *argv, struct buffer *out)
{
    size_t words;
    const uint32_t length = (uint32_t)measure(argv, &words);
    buffer_append(out, &length, sizeof length);
    for (size_t i = 0; i < words; i++)
        buffer_append(out, argv[i], strlen(argv[i]) + 1);
}

static bool read_exactly(int fd, char *bytes, size_t length)
{
    for (size_t at = 0; at < length;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, bytes + at, length - at));
        if (got <= 0)
            return false;
        at += (size_t)got;
    }
    return true;
}

char *const *late_command_read(int fd)
{
    static char bytes[MAX_BYTES];
    static char *argv[MAX_WORDS + 1];
    uint32_t length = 0;
    if (!read_exactly(fd, (char *)&length, sizeof length) || length == 0 || length > MAX_BYTES ||
        !read_exactly(fd, bytes, length) || bytes[length - 1] != '\0')
        return NULL;
    size_t words = 0;
    for (size_t at = 0; at < length; at += strlen(bytes + at) + 1) {
        if (words == MAX_WORDS)
            return NULL;
        argv[words++] = bytes + at;
    }
    argv[words] = NULL;
    return argv;
}
