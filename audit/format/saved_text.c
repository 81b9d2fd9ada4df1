#include "audit/format/saved_text.h"

#include <fcntl.h>
#include <string.h>

#include "base/fs/fd.h"
#include "base/fs/text_file.h"

int saved_text_read(struct arena *arena, const char *path, size_t cap, const char **text,
                    struct error *err)
{
    AUTO_BUFFER struct buffer saved = {0};
    AUTO_BUFFER struct buffer clean = {0};
    if (file_read(AT_FDCWD, path, cap, &saved, err) < 0)
        return -1;
    text_file_decode(&saved);
    const char *at = buffer_text(&saved);
    if (strlen(at) != saved.length)
        return error_set(err, "%s is not UTF-8 text", path);
    for (; *at; at++)
        if (at[0] != '\r' || (at[1] != '\n' && at[1] != '\0'))
            buffer_putc(&clean, *at);
    while (clean.length > 0 && clean.data[clean.length - 1] == '\n')
        buffer_set_length(&clean, clean.length - 1);
    *text = arena_printf(arena, "%s\n", buffer_text(&clean));
    return 0;
}
