/* Text from a log or a file's name gets onto the report's page only through HTML(). */
#pragma once

#include "base/buffer.h"

/* Each $ in the markup takes the next text, escaped. */
void html_append(struct buffer *page, const char *markup, const char *const *texts);

#define HTML(page, markup, ...) html_append(page, markup, (const char *const[]){__VA_ARGS__})
#define FACT "<div><dt>$</dt><dd>$</dd></div>\n"
#define CODE_FACT "<div><dt>$</dt><dd><code>$</code></dd></div>\n"
