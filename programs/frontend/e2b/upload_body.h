/*
 * The body of POST /files, read from a pipe as the files that it holds: one, which may be
 * compressed with gzip, or those of a multipart form. It keeps only a piece in memory.
 */
#pragma once

#define ZLIB_CONST
#include <zlib.h>

#include "programs/frontend/e2b/multipart.h"

enum {
    MAX_IGNORED_BYTES = 64 * 1024 /* of a form, outside its files */
};

enum upload_step {
    UPLOAD_FAILS = -1,
    UPLOAD_WAITS, /* for the pipe, or for `is_whole` */
    UPLOAD_WORKS, /* it got on, but has nothing to show yet */
    UPLOAD_FILE_BEGINS,
    UPLOAD_CONTENT,
    UPLOAD_FILE_ENDS,
    UPLOAD_ENDS
};

struct upload_body {
    int pipe;      /* the owner's; it must not block */
    bool is_whole; /* the owner sets it once all of the body is in the pipe */
    bool pipe_has_ended;

    /* The rest is private. */
    bool is_form, is_gzip, is_in_file, has_ended;
    struct buffer unread;
    size_t taken; /* of `unread` */
    struct multipart_reader form;
    size_t ignored_bytes;
    z_stream gzip;
    bool is_between_members;
    struct buffer inflated;
};

/* These are the request's fields, and may be NULL. It must be freed even after a failure. */
int upload_body_begin(struct upload_body *body, const char *type, const char *encoding,
                      struct error *err);
/*
 * `bytes` is the content, or at a file's beginning its name, which may be empty. It lasts until the
 * next call. A file ends only once it is known to be whole.
 */
enum upload_step upload_body_next(struct upload_body *body, struct slice *bytes, struct error *err);
void upload_body_free(struct upload_body *body);
