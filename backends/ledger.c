#include "backends/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"

enum {
    MAX_LEDGER_SIZE = 64 * 1024 * 1024,
    CREATE_ATTEMPTS = 8
};

void ledger_close(struct ledger *ledger)
{
    fd_close(&ledger->fd);
    json_decref(ledger->header);
    json_decref(ledger->resources);
    *ledger = LEDGER_NONE;
}

static int open_with(int dir, const char *name, int flags, struct ledger *out, struct error *err)
{
    *out = (struct ledger){.dir = dir, .resources = json_array()};
    snprintf(out->name, sizeof out->name, "%s", name);
    out->fd = openat(dir, name, O_RDWR | O_APPEND | O_NOFOLLOW | O_CLOEXEC | flags, 0600);
    return out->fd < 0 ? error_errno(err, "cannot open the ledger %s in the state folder", name)
                       : 0;
}

int ledger_open(int dir, const char *name, struct ledger *out, struct error *err)
{
    return open_with(dir, name, 0, out, err);
}

/*
 * Every owner locks the first byte. A supervisor also locks the second, which tells it from
 * recovery.
 */
static bool lock_bytes(struct ledger *ledger, off_t count, bool wait)
{
    struct flock lock = {.l_type = F_WRLCK, .l_len = count};
    struct stat status;
    return TEMP_FAILURE_RETRY(fcntl(ledger->fd, wait ? F_SETLKW : F_SETLK, &lock)) == 0 &&
           fstat(ledger->fd, &status) == 0 && status.st_nlink > 0;
}

int ledger_create(int dir, const char *name, struct ledger *out, struct error *err)
{
    for (int attempt = 0; attempt < CREATE_ATTEMPTS; attempt++) {
        if (open_with(dir, name, O_CREAT | O_EXCL, out, err) < 0)
            return -1;
        /* Recovery may have swept the empty file away before we locked it. */
        out->was_made_here = lock_bytes(out, 2, true);
        if (out->was_made_here)
            return 0;
        ledger_close(out);
    }
    return error_set(err, "cannot lock the ledger %s in the state folder", name);
}

bool ledger_claim(struct ledger *ledger, bool wait)
{
    return lock_bytes(ledger, 1, wait);
}

bool ledger_is_owned(int dir, const char *name)
{
    struct flock lock = {.l_type = F_WRLCK, .l_len = 1};
    AUTO_FD int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    /* One that has just ended needs no recovery either. */
    return fd < 0 ? errno == ENOENT : fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

pid_t ledger_supervisor(const struct ledger *ledger)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = 1, .l_len = 1};
    return fcntl(ledger->fd, F_GETLK, &lock) < 0 || lock.l_type == F_UNLCK ? -1 : lock.l_pid;
}

static int read_line(struct ledger *ledger, json_t *line, struct error *err)
{
    json_t *header = json_object_get(line, "header");
    json_int_t version = json_get_integer(line, "v");
    if (header && (version < 1 || version > LEDGER_VERSION))
        return error_set(err, "the ledger %s was written by a newer sealcell", ledger->name);
    if (header) {
        json_decref(ledger->header);
        ledger->header = json_incref(header);
    }
    json_array_append(ledger->resources, json_object_get(line, "resource"));
    if (json_object_get(line, "state"))
        ledger->state = state_from_name(json_get_string(line, "state"));
    ledger->quarantined |= json_is_true(json_object_get(line, "quarantined"));
    ledger->emptied |= json_is_true(json_object_get(line, "emptied"));
    return 0;
}

int ledger_read(struct ledger *ledger, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    if (lseek(ledger->fd, 0, SEEK_SET) < 0 || fd_read_all(ledger->fd, MAX_LEDGER_SIZE, &text) < 0)
        return error_errno(err, "cannot read the ledger %s", ledger->name);
    json_array_clear(ledger->resources);
    /* A torn line is skipped safely: a resource is created only after its line is written whole. */
    for (size_t at = 0; at < text.length;) {
        const char *end = memchr(text.data + at, '\n', text.length - at);
        size_t length = end ? (size_t)(end - text.data) - at : text.length - at;
        AUTO_JSON *line = json_loadb(text.data + at, length, JSON_ALLOW_NUL, NULL);
        if (line && read_line(ledger, line, err) < 0)
            return -1;
        at += length + 1;
    }
    return 0;
}

int ledger_move(struct ledger *ledger, int dir, const char *name, struct error *err)
{
    if (renameat2(ledger->dir, ledger->name, dir, name, RENAME_NOREPLACE) < 0)
        return error_errno(err, "cannot make the ledger %s in the state folder", name);
    ledger->dir = dir;
    snprintf(ledger->name, sizeof ledger->name, "%s", name);
    return 0;
}

int ledger_remove(struct ledger *ledger, struct error *err)
{
    if (unlinkat(ledger->dir, ledger->name, 0) < 0 && errno != ENOENT)
        return error_errno(err, "cannot remove the ledger %s", ledger->name);
    return 0;
}

/* The newline comes first, so that a line never joins a torn one. */
static int append_line(struct ledger *ledger, json_t *owned_line, struct error *err)
{
    AUTO_JSON *line = owned_line;
    AUTO_BUFFER struct buffer text = {0};
    buffer_putc(&text, '\n');
    json_append_canonical(&text, line);
    if (line && fd_write_all(ledger->fd, text.data, text.length) == 0)
        return 0;
    if (!line)
        errno = EILSEQ;
    error_errno(err, "cannot write the ledger %s in the state folder", ledger->name);
    return error_classify(err, ERROR_STATE_UNAVAILABLE);
}

int ledger_set_header(struct ledger *ledger, json_t *header, struct error *err)
{
    json_decref(ledger->header);
    ledger->header = header;
    return append_line(ledger, json_pack("{s:i, s:O}", "v", LEDGER_VERSION, "header", header), err);
}

int ledger_add(struct ledger *ledger, json_t *resource, struct error *err)
{
    json_array_append_new(ledger->resources, resource);
    return append_line(ledger, json_pack("{s:O}", "resource", resource), err);
}

void ledger_show_state(struct ledger *ledger, enum task_state state)
{
    struct error ignored;
    ledger->state = state;
    append_line(ledger, json_pack("{s:s}", "state", state_name(state)), &ignored);
}

void ledger_mark_quarantined(struct ledger *ledger)
{
    struct error ignored;
    append_line(ledger, json_pack("{s:b}", "quarantined", true), &ignored);
}

int ledger_mark_emptied(int fd)
{
    static const char line[] = "\n{\"emptied\":true}";
    return fd_write_all(fd, line, sizeof line - 1);
}
