#include "programs/relay/log.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    PIPE_SIZE = 64 * 1024,
    KEPT = 16 * 1024,
    SHOWN = 600
};

int log_open(struct log *log, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0 || fd_set_nonblocking(ends[0]) < 0)
        return error_errno(err, "cannot make the monitor's log");
    *log = (struct log){ends[0], ends[1]};
    return 0;
}

void log_read(struct log *log)
{
    struct buffer *tail = &log->tail;
    ssize_t got = read(log->from, buffer_reserve(tail, PIPE_SIZE), PIPE_SIZE);
    size_t length = tail->length + (size_t)MAX(got, 0);
    size_t kept = MIN(length, KEPT);
    memmove(tail->data, tail->data + length - kept, kept);
    buffer_set_length(tail, kept);
}

/* A panic names its cause first, and a long trace follows. An oops comes before its panic. */
static const char *find_start(const struct buffer *tail)
{
    static const char *const signs[] = {"Oops: ", "Kernel panic",
                                        "panic: ", "fatal error: ", "KVM internal error"};
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        const char *sign = memmem(tail->data, tail->length, signs[i], strlen(signs[i]));
        if (sign)
            return sign;
    }
    if (tail->length <= SHOWN)
        return tail->data;
    const char *cut = tail->data + tail->length - SHOWN;
    const char *line = memchr(cut, '\n', SHOWN / 2);
    return line ? line : cut;
}

int log_explain(struct log *log, struct error *err)
{
    log_read(log);
    AUTO_BUFFER struct buffer shown = {0};
    const char *at = find_start(&log->tail);
    const char *end = at + MIN(SHOWN, log->tail.data + log->tail.length - at);
    while (at < end) {
        size_t length = MIN(strcspn(at, "\r\n"), (size_t)(end - at));
        if (length > 0 && shown.length > 0)
            buffer_puts(&shown, " | ");
        text_append_printable(&shown, at, length);
        at += length + 1;
    }
    return shown.length > 0 ? error_remedy(err, "its log says: %s", shown.data) : -1;
}
