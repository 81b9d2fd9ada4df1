/* edit_file's replacement. It works on bytes, so the rest of the file stays as it was. */
#pragma once

#include "base/json.h"

/* Makes the body of an IPC_MSG_WRITE_FILE from the file's content and the checked arguments. */
int edit_make_write(const json_t *arguments, const struct buffer *content, struct buffer *body,
                    struct error *err);
