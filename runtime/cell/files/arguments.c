#include <string.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/seccomp/table.h"
#include "runtime/cell/files/files.h"

_Static_assert(MAX_WATCHED_DIRS == 32768, "a message below states it");

static const char *explain(int errnum)
{
    switch (errnum) {
    case ENODEV:
        return "it is a pipe, socket or device";
    case EISDIR:
        return "it is a folder";
    case EXDEV:
        return "that crosses from one mount to another; a move can, if the policy allows symlinkat "
               "and utimensat";
    case EBUSY:
        return "it is a mount point, or in use";
    case E2BIG:
        return "it is past the cap on a tree's members, depth or length of path";
    case ERRNO_CHANGED:
        return "it changed while it was read";
    case ERRNO_OUTDATED:
        return "it changed after it was read, and is left as it is now; read it again";
    case ERRNO_IN_PROC:
        return "/proc shows each process its own files, so only a command can use it";
    case ERRNO_LOST_EVENTS:
        return "changes came faster than they were read, so some were lost; watch it again";
    case ERRNO_TOO_MANY_DIRS:
        return "the cell's watches are at their cap of 32,768 folders";
    case ERRNO_NO_INOTIFY:
        return "the kernel's fs.inotify.max_user_instances or max_user_watches is reached";
    default:
        return strerror(errnum);
    }
}

static enum error_code code_of(int errnum)
{
    if (errnum == ERRNO_LOST_EVENTS || errnum == ERRNO_TOO_MANY_DIRS || errnum == ERRNO_NO_INOTIFY)
        return ERROR_FULL;
    return errnum == ENOENT ? ERROR_NOT_FOUND : ERROR_FILE_ERROR;
}

int cell_file_error(const char *verb, const char *path, int errnum, struct error *err)
{
    error_coded(err, code_of(errnum), "cannot %s '%.400s': %s", verb, *path ? path : ".",
                explain(errnum));
    err->errnum = errnum;
    return -1;
}

json_t *cell_describe_error(const struct error *err)
{
    json_t *error = json_from_error(err);
    const char *name = err->errnum ? strerrorname_np(err->errnum) : NULL;
    if (err->code == ERROR_FILE_ERROR && name)
        json_object_set_new(error, "errno", json_string(name));
    return error;
}

int cell_check_file(const struct input_file *file, struct error *err)
{
    if (strlen(file->path) >= PATH_MAX)
        return cell_file_error("write", file->path, ENAMETOOLONG, err);
    if (file->length > MAX_CELL_FILE_SIZE)
        return error_coded(err, ERROR_TOO_LARGE,
                           "cannot write '%.400s': it is over the cap of %d MiB", file->path,
                           MAX_CELL_FILE_SIZE >> 20);
    return 0;
}

json_t *cell_describe_file(const struct input_file *file)
{
    return json_pack("{s:o, s:I, s:s}", "path", json_text(file->path), "size",
                     (json_int_t)file->length, "sha256", file->sha256);
}

static void name_limits(const struct cell *cell, struct error *err)
{
    static const enum limit_id ids[] = {LIMIT_DISK, LIMIT_FILES};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        const struct limit *limit = &cell->task->plan->limits[ids[i]];
        char text[LIMIT_TEXT_SIZE];
        if (limit->set)
            error_remedy(err, "the cell's %s limit is %s", limit_kinds[ids[i]].name,
                         limit_format(ids[i], limit->value, text));
    }
}

bool file_describe_failure(const struct cell *cell, const char *verb, const char *path,
                           const struct reply *reply, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    if (reply->kind != REPLY_FAILED || reply->step != STEP_FILE)
        return false;
    if (reply->member && *reply->member)
        path = path_join(&arena, path, reply->member);
    cell_file_error(verb, path, reply->errnum, err);
    if (reply->errnum == ENOSPC || reply->errnum == EDQUOT || reply->errnum == EFBIG)
        name_limits(cell, err);
    return true;
}

int file_refuse_failure(struct cell_call *call, const char *verb, const char *path,
                        const struct reply *reply)
{
    struct error err;
    if (!file_describe_failure(call->cell, verb, path, reply, &err))
        return -1;
    call_refuse(call, &err);
    return 0;
}

static const char *normalize(struct cell_call *call, char *given)
{
    const char *inside;
    for (size_t length = strlen(given); length > 1 && given[length - 1] == '/';)
        given[--length] = '\0';
    if (path_is_within(given, "~") ||
        request_workspace_path(&call->arena, call->cell->task->plan->project, given, &inside,
                               &(struct error){0}) < 0)
        return given;
    return path_is_within(inside, "~") ? arena_printf(&call->arena, "./%s", inside) : inside;
}

int file_take_path(struct cell_call *call, const char *key, const char **out, struct error *err)
{
    AUTO_BUFFER struct buffer given = {0};
    const json_t *path = json_object_get(call->args, key);
    if (path && !json_bytes_decode(path, &given))
        return error_coded(err, ERROR_INVALID_REQUEST, "a path must be a string");
    if (given.length >= PATH_MAX)
        return error_coded(err, ERROR_INVALID_REQUEST, "a path is at most %d bytes", PATH_MAX - 1);
    if (strlen(buffer_text(&given)) != given.length)
        return error_coded(err, ERROR_INVALID_REQUEST, "a path must not hold a NUL character");
    *out = normalize(call, arena_strdup(&call->arena, buffer_text(&given)));
    return 0;
}

int file_require_path(struct cell_call *call, const char *key, const char **out, struct error *err)
{
    if (file_take_path(call, key, out, err) < 0)
        return -1;
    return **out ? 0
                 : error_coded(err, ERROR_INVALID_REQUEST,
                               "%s: must name something other than the workspace itself", key);
}

int file_take_switch(const struct cell_call *call, const char *key, bool *out, struct error *err)
{
    const char *text = json_get_string(call->args, key);
    *out = text_equal(text, "true");
    if (json_object_get(call->args, key) && !*out && !text_equal(text, "false"))
        return error_coded(err, ERROR_INVALID_REQUEST, "%s: must be true or false", key);
    return 0;
}

int file_check_transfers(const struct cell *cell, struct error *err)
{
    size_t unpacks = call_count(cell, &unpack_call);
    size_t others =
        call_count(cell, &read_call) + call_count(cell, &pack_call) + call_count(cell, &write_call);
    if (unpacks > MAX_UNPACKS)
        return error_coded(err, ERROR_FULL, "the cell has its cap of %d archives being unpacked",
                           MAX_UNPACKS);
    if (unpacks + others > MAX_TRANSFERS)
        return error_coded(err, ERROR_FULL, "the cell has its cap of %d file transfers in progress",
                           MAX_TRANSFERS);
    return 0;
}

bool file_allows_syscall(const struct cell *cell, const char *name)
{
    /* The executor passes a descriptor first, and the other arguments that matter are zero. */
    const uint64_t arguments[6] = {3};
    return syscall_judge(&cell->task->plan->syscalls, syscall_by_name(name)->number, arguments)
               .action == SYSCALL_ALLOW;
}

unsigned file_link_flag(const struct cell *cell)
{
    return file_allows_syscall(cell, "linkat") ? FILE_MAY_LINK : 0;
}

int file_require_syscalls(const struct cell *cell, const char *const *names, struct error *err)
{
    for (const char *const *name = names; *name; name++)
        if (!file_allows_syscall(cell, *name))
            return error_coded(err, ERROR_CANNOT_ENFORCE,
                               "this call needs the syscall %s, which the policy does not allow",
                               *name);
    return 0;
}

int file_take_details(const struct cell_call *call, unsigned *flags, struct error *err)
{
    static const char *const syscalls[] = {"fchdir", "getcwd", NULL};
    const struct cell *cell = call->cell;
    bool is_wanted;
    if (file_take_switch(call, "details", &is_wanted, err) < 0)
        return -1;
    if (!is_wanted)
        return 0;
    *flags |= FILE_WANTS_DETAILS;
    return file_require_syscalls(cell, syscalls, err);
}
