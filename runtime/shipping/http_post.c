#include "runtime/shipping/http_post.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/ipc/spawn.h"

enum {
    STATUS_DIGITS = 3,
    MAX_COMPLAINT_LENGTH = 200
};

/* curl's own words name the cause better than its exit status. */
static int explain(int complaints, struct error *err)
{
    char text[MAX_COMPLAINT_LENGTH + 1] = "";
    if (err->errnum == ENOENT)
        return error_remedy(err, "install curl");
    if (pread(complaints, text, sizeof text - 1, 0) > 0)
        error_set(err, "%.*s", (int)strcspn(text, "\n"), text);
    return -1;
}

int http_post(struct arena *arena, const char *url, const struct buffer *body, uint64_t timeout_ms,
              int interrupt, struct post_reply *out, struct error *err)
{
    AUTO_FD int input = memfd_create("request", MFD_CLOEXEC);
    AUTO_FD int complaints = memfd_create("complaints", MFD_CLOEXEC);
    if (input < 0 || complaints < 0 || fd_write_all(input, body->data, body->length) < 0 ||
        lseek(input, 0, SEEK_SET) < 0)
        return error_errno(err, "cannot run curl");
    const char *words[] = {"curl",
                           "--disable",
                           "--silent",
                           "--show-error",
                           "--globoff",
                           "--proto",
                           "=http,https",
                           "--header",
                           "Content-Type: text/plain; charset=utf-8",
                           "--header",
                           "Expect:",
                           "--data-binary",
                           "@-",
                           "--write-out",
                           "%{http_code}",
                           "--url",
                           url};
    const struct spawn spawn = {.argv = {words, COUNT_OF(words)},
                                .inherits_environment = true,
                                .fds = {input, -1, complaints},
                                .fd_count = 3,
                                .dies_with_parent = true};
    struct spawn_output output = {.bytes = arena_alloc(arena, MAX_POST_REPLY_SIZE + 1),
                                  .capacity = MAX_POST_REPLY_SIZE};
    if (spawn_run(spawn, timeout_ms, interrupt, &output, err) < 0)
        return explain(complaints, err);
    if (output.length < STATUS_DIGITS)
        return error_set(err, "curl printed no status");
    char *status = output.bytes + output.length - STATUS_DIGITS;
    *out = (struct post_reply){.status = (int)strtol(status, NULL, 10), .body = output.bytes};
    *status = '\0';
    return 0;
}
