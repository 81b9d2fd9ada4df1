/* Moving the oldest records to a file. Nothing is deleted until that file is synced and verified.
 */
#pragma once

#include "audit/store/log.h"
#include "audit/store/store.h"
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

/* Signs the header with today's key, as that of an archive up to `end`, and appends its line. */
int archive_sign_header(struct store *store, json_t *header, uint64_t end, struct buffer *line,
                        struct error *err);
/* Syncs a file that was just written, and verifies what the disk has. */
int archive_verify_written(int fd, const char *path, const struct verifier_key *key,
                           struct error *err);
