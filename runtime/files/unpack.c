#include "runtime/files/unpack.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "base/ipc/spawn.h"
#include "runtime/files/input_copy.h"
#include "runtime/files/unpack_protocol.h"

static json_int_t cap(const struct limit *limits, enum limit_id id, uint64_t max)
{
    return (json_int_t)(limits && limits[id].set && limits[id].value < max ? limits[id].value
                                                                           : max);
}

static const char *encode_request(struct arena *arena, const struct unpacking *unpacking)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_JSON *request = json_pack(
        "{s:i, s:I, s:I, s:s*}", "parent", getpid(), "most_bytes",
        cap(unpacking->limits, LIMIT_DISK, UNPACK_MAX_BYTES), "most_files",
        cap(unpacking->limits, LIMIT_FILES, UNPACK_MAX_MEMBERS), "image", unpacking->image);
    json_append_canonical(&text, request);
    return arena_strdup(arena, text.data);
}

json_t *unpack_run(const struct unpacking *unpacking, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *helper = spawn_find_helper(&arena, "sealcell-unpack", err);
    if (!helper)
        return NULL;
    struct spawn spawn = {
        .fds = {-1, -1,
                isatty(STDERR_FILENO) ? STDERR_FILENO : -1, [UNPACK_SOURCE_FD] = unpacking->source,
                [UNPACK_DESTINATION_FD] = unpacking->destination},
        .fd_count = UNPACK_DESTINATION_FD + 1};
    LIST_PUSH(&arena, spawn.argv, helper);
    LIST_PUSH(&arena, spawn.argv, encode_request(&arena, unpacking));
    /* A zip's times are local ones. */
    const char *zone = getenv("TZ");
    if (zone)
        LIST_PUSH(&arena, spawn.variables, arena_printf(&arena, "TZ=%s", zone));
    AUTO_FREE char *bytes = must_alloc(UNPACK_MAX_DOCUMENT_SIZE);
    struct spawn_output output = {bytes, UNPACK_MAX_DOCUMENT_SIZE};
    if (spawn_run(spawn, UNPACK_DEADLINE_S * 1000, unpacking->interrupt, &output, err) < 0) {
        spawn_check_libraries(helper, err);
        return NULL;
    }
    AUTO_JSON *reply = json_loadb(bytes, output.length, 0, NULL);
    const char *problem = json_get_string(reply, "error");
    const char *sha256 = json_get_string(reply, "sha256");
    if (!problem && sha256 && strlen(sha256) == SHA256_HEX_SIZE - 1 &&
        !sha256[strspn(sha256, "0123456789abcdef")])
        return json_incref(reply);
    error_set(err, "%s", problem ? problem : "the unpacker's reply makes no sense");
    return NULL;
}

void inputs_choose(struct inputs *inputs, const char *path)
{
    struct stat status;
    bool is_archive = path && stat(path, &status) == 0 && S_ISREG(status.st_mode);
    inputs->archive = is_archive ? path : NULL;
    inputs->dir = is_archive ? NULL : path;
}

static int open_archive(const char *path, const string_list *withheld, struct error *err)
{
    char resolved[PATH_MAX];
    AUTO_FD int archive = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (archive < 0 || !realpath(path, resolved))
        return error_errno(err, "cannot open it");
    LIST_EACH (denied, *withheld)
        if (path_is_within(resolved, *denied))
            return error_set(err, "tasks are denied %s", *denied);
    return fd_take(&archive);
}

static int enter_dirs(struct input_walk *walk, struct input_entry *entry)
{
    return S_ISDIR(entry->status.st_mode)
               ? input_walk_members(walk, input_walk_open(walk, entry), -1)
               : 0;
}

static int remove_beneath(int root, const char *path, struct error *err)
{
    AUTO_BUFFER struct buffer name = {0};
    struct stat status;
    AUTO_FD int dir = input_open_parent(root, path);
    if (dir < 0 || fstat(dir, &status) < 0)
        return error_errno(err, "cannot withhold '%.500s'", path);
    buffer_printf(&name, "/proc/self/fd/%d/%s", dir, path_basename(path));
    if (unlinkat(dir, path_basename(path), 0) < 0 && tree_remove(name.data, err) < 0)
        return error_context(err, "cannot withhold '%.500s'", path);
    futimens(dir, (const struct timespec[]){status.st_atim, status.st_mtim});
    return 0;
}

/* Only once all is unpacked is it known what git tracks, and which names a file has. */
static int remove_withheld(int root, struct staging_options options, struct error *err)
{
    struct input_walk walk = {enter_dirs, options.interrupt};
    input_walk_begin(&walk, options.rules);
    int result = input_walk_tree(&walk, root, -1);
    if (result < 0)
        error_errno(err, "cannot look for files to withhold in '%.500s'", walk.path);
    for (size_t i = 0; result == 0 && i < walk.withheld.count; i++)
        result = remove_beneath(root, walk.withheld.items[i].path, err);
    input_walk_report(&walk, options.arena, options.withheld);
    input_walk_free(&walk);
    return result;
}

int inputs_stage_archive(const struct inputs *inputs, const struct plan *plan,
                         const struct workspace *workspace, struct staging_options options,
                         json_t **summary, struct error *err)
{
    AUTO_FD int archive = open_archive(inputs->archive, &plan->withheld, err);
    const struct unpacking unpacking = {archive, workspace->dir, NULL, plan->limits,
                                        options.interrupt};
    AUTO_JSON *reply = archive < 0 ? NULL : unpack_run(&unpacking, err);
    if (!reply || remove_withheld(workspace->dir, options, err) < 0) {
        error_context(err, "--input %s", inputs->archive);
        return error_classify(err, ERROR_INVALID_INPUT);
    }
    json_t *files = NULL;
    if (inputs->files.count > 0 && inputs_stage(inputs, workspace, options, &files, err) < 0)
        return -1;
    *summary = json_pack("{s:b, s:s, s:I, s:I, s:I, s:o*}", "archive", true, "sha256",
                         json_get_string(reply, "sha256"), "files",
                         (json_int_t)json_get_integer(reply, "files"), "bytes",
                         (json_int_t)json_get_integer(reply, "bytes"), "skipped",
                         (json_int_t)json_get_integer(reply, "skipped"), "input_files", files);
    return 0;
}
