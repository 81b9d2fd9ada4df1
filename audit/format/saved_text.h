/* Small text files, as an editor or a shell may have saved them. */
#pragma once

#include "base/memory.h"

/* As UTF-8 that ends in one newline, without a byte-order mark or CRLF. */
int saved_text_read(struct arena *arena, const char *path, size_t cap, const char **text,
                    struct error *err);
