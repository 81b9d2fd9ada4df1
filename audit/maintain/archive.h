/* Moving the oldest records to a file. Nothing is deleted until that file is synced and verified.
 */
#pragma once

#include "audit/store/log.h"
#include "base/digest.h"

struct archive_request {
    const char *state_dir, *path;
    int64_t before; /* only records older than this time; INT64_MAX for any */
    uint64_t keep;  /* leaves at least this many of the newest */
};

struct archived {
    uint64_t first, end; /* equal where nothing was old enough, and no file was made */
    char sha256[SHA256_HEX_SIZE];
};

int audit_archive(struct audit_log *log, const struct archive_request *request,
                  struct archived *out, struct error *err);
