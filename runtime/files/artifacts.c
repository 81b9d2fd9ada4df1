#include "runtime/files/artifacts.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/text.h"
#include "compiler/plan/plan.h"
#include "compiler/policy/pattern.h"

struct harvest {
    struct artifacts *artifacts;
    const struct policy *policy;
    const struct secret_scan *secret_scan;
    bool has_matched[MAX_ARTIFACT_PATTERNS];
    uint64_t max_bytes, taken_bytes, scanned_bytes, path_bytes, matching_ns;
    int result;
    struct error *err;
};

static int open_output(struct artifacts *artifacts, const char *output)
{
    if (output && path_make_dirs(AT_FDCWD, output, 0777) < 0)
        return -1;
    artifacts->output = open(output ? output : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (artifacts->output < 0 || faccessat(artifacts->output, ".", W_OK | X_OK, AT_EACCESS) < 0)
        return -1;
    if (output || faccessat(artifacts->output, artifacts->new_dir, F_OK, 0) < 0)
        return 0;
    errno = EEXIST;
    return -1;
}

int artifacts_prepare(struct artifacts *artifacts, struct arena *arena,
                      const struct artifact_request *request, const char *task_id,
                      struct error *err)
{
    if (request->patterns.count == 0)
        return 0;
    const char *name =
        request->output ? request->output : arena_printf(arena, "artifacts-%s", task_id);
    *artifacts = (struct artifacts){request, path_from_here(arena, name),
                                    request->output ? NULL : name, -1, json_array()};
    if (open_output(artifacts, request->output) == 0)
        return 0;
    error_errno(err, "cannot put artifacts in %s", artifacts->path);
    error_remedy(err, "name another folder with --output");
    return error_classify(err, ERROR_INVALID_OUTPUT);
}

/* Replaces `dir` with the one of that name inside it. */
static int step_into(int *dir, const char *name, bool may_exist)
{
    if (mkdirat(*dir, name, 0777) < 0 && !(may_exist && errno == EEXIST))
        return -1;
    int inside = openat(*dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (inside < 0)
        return -1;
    fd_close(dir);
    *dir = inside;
    return 0;
}

static int open_destination(struct artifacts *artifacts, const char *path)
{
    if (artifacts->new_dir && step_into(&artifacts->output, artifacts->new_dir, false) < 0)
        return -1;
    artifacts->new_dir = NULL;
    AUTO_FREE char *names = must_strdup(path);
    AUTO_FD int dir = fcntl(artifacts->output, F_DUPFD_CLOEXEC, 0);
    char *rest = names;
    for (const char *name = strsep(&rest, "/"); rest; name = strsep(&rest, "/"))
        if (step_into(&dir, name, true) < 0)
            return -1;
    return fd_take(&dir);
}

static int copy_bytes(int from, int to, uint64_t size, char sha256[SHA256_HEX_SIZE])
{
    AUTO_FREE char *chunk = must_resize(NULL, FILE_CHUNK, 1);
    struct digest digest;
    digest_begin(&digest);
    while (size > 0) {
        errno = ESTALE;
        ssize_t got = read(from, chunk, size < FILE_CHUNK ? (size_t)size : FILE_CHUNK);
        if (got <= 0 || fd_write_all(to, chunk, (size_t)got) < 0)
            return -1;
        digest_add(&digest, chunk, (size_t)got);
        size -= (uint64_t)got;
    }
    digest_end(&digest, sha256);
    return 0;
}

static int deliver(struct artifacts *artifacts, const struct walk_entry *entry, int from)
{
    const struct publish_options options = {.temp_name = ".sealcell-XXXXXXXXXXXXXXXX",
                                            .mode = entry->status.st_mode & S_IXUSR ? 0755 : 0644,
                                            .start_unnamed = true};
    char sha256[SHA256_HEX_SIZE];
    AUTO_FD int dir = open_destination(artifacts, entry->path);
    AUTO_PENDING_FILE struct pending_file file = PENDING_FILE_NONE;
    if (dir < 0 || publish_begin(&file, dir, entry->name, options) < 0 ||
        copy_bytes(from, file.fd, (uint64_t)entry->status.st_size, sha256) < 0 ||
        publish_commit(&file) < 0)
        return -1;
    json_array_append_new(artifacts->taken,
                          json_pack("{s:o, s:s, s:I}", "path", json_text(entry->path), "sha256",
                                    sha256, "size", (json_int_t)entry->status.st_size));
    return 0;
}

static bool is_allowed(const struct policy *policy, const char *path)
{
    LIST_EACH (rule, policy->artifacts)
        if (pattern_matches(rule->pattern, path))
            return true;
    return false;
}

static const char *note_failure(struct harvest *harvest, const char *path, const char *reason)
{
    if (harvest->result == 0)
        harvest->result = error_errno(harvest->err, "cannot copy the artifact '%.400s' to %.400s",
                                      path, harvest->artifacts->path);
    return reason;
}

/* Returns why it was not taken, or NULL. */
static const char *take(struct harvest *harvest, const struct walk_entry *entry)
{
    uint64_t size = (uint64_t)entry->status.st_size;
    mode_t mode = entry->status.st_mode;
    if (!S_ISREG(mode))
        return S_ISDIR(mode) ? "folder" : S_ISLNK(mode) ? "link" : "special_file";
    if (!is_allowed(harvest->policy, entry->path))
        return "not_allowed";
    if (json_array_size(harvest->artifacts->taken) == MAX_ARTIFACTS ||
        harvest->path_bytes + strlen(entry->path) > MAX_ARTIFACT_PATH_BYTES)
        return "too_many";
    /* Withheld files use none of the allowance, so reading them needs a bound of its own. */
    if (size > harvest->max_bytes - harvest->taken_bytes ||
        harvest->scanned_bytes / 2 > harvest->max_bytes + DEFAULT_ARTIFACT_BYTES)
        return "too_large";
    harvest->scanned_bytes += size;
    const char *reason = secret_scan_bytes(harvest->secret_scan, entry->path, strlen(entry->path));
    if (reason)
        return reason;
    AUTO_FD int file = walk_open_file(entry);
    if (file < 0 || secret_scan_file(harvest->secret_scan, file, size, &reason) < 0)
        return note_failure(harvest, entry->path, "unreadable");
    if (reason)
        return reason;
    if (deliver(harvest->artifacts, entry, file) < 0)
        return note_failure(harvest, entry->path, "unwritable");
    harvest->taken_bytes += size;
    harvest->path_bytes += strlen(entry->path);
    return NULL;
}

static void skip(void *context, const char *path, const char *reason)
{
    struct harvest *harvest = context;
    skips_add(&harvest->artifacts->skips, "path", path, reason);
}

static int visit(void *context, const struct walk_entry *entry, struct error *err)
{
    struct harvest *harvest = context;
    uint64_t began = clock_cpu_ns();
    const string_list *patterns = &harvest->artifacts->request->patterns;
    bool is_declared = false;
    bool is_entered = false;
    for (size_t i = 0; i < patterns->count; i++) {
        if (S_ISDIR(entry->status.st_mode) && pattern_reaches_into(patterns->items[i], entry->path))
            is_entered = true;
        else if (pattern_matches(patterns->items[i], entry->path))
            is_declared = harvest->has_matched[i] = true;
    }
    /* Both the patterns and the tree are hostile, and this is outside the task's limits. */
    harvest->matching_ns += clock_cpu_ns() - began;
    if (harvest->matching_ns / 1000000000 >= MAX_MATCHING_SECONDS)
        return error_set(err,
                         "matching the patterns took more than the cap of %d seconds; "
                         "begin them with a folder, or declare fewer",
                         MAX_MATCHING_SECONDS);
    if (is_entered)
        return WALK_INSIDE;
    const char *reason = is_declared ? take(harvest, entry) : NULL;
    if (reason)
        skip(harvest, entry->path, reason);
    return WALK_ON;
}

int artifacts_take(struct artifacts *artifacts, int workspace, const struct policy *policy,
                   const struct secret_scan *secret_scan, struct error *err)
{
    if (!artifacts->taken)
        return 0;
    struct harvest harvest = {artifacts, policy, secret_scan, .err = err};
    artifacts->skips.secret_scan = secret_scan;
    harvest.max_bytes =
        policy->artifact_size.set ? policy->artifact_size.value : DEFAULT_ARTIFACT_BYTES;
    if (walk_tree(workspace, &(struct walker){visit, skip, &harvest}, err) < 0) {
        error_context(err, "looking for artifacts");
        return error_classify(err, ERROR_ARTIFACTS_FAILED);
    }
    const string_list *patterns = &artifacts->request->patterns;
    for (size_t i = 0; i < patterns->count; i++)
        if (!harvest.has_matched[i])
            skips_add(&artifacts->skips, "pattern", patterns->items[i], "no_match");
    return harvest.result < 0 ? error_classify(err, ERROR_ARTIFACTS_FAILED) : 0;
}

void artifacts_forgo(struct artifacts *artifacts, const char *reason)
{
    if (!artifacts->taken)
        return;
    LIST_EACH (pattern, artifacts->request->patterns)
        skips_add(&artifacts->skips, "pattern", *pattern, reason);
}

void artifacts_report(const struct artifacts *artifacts, json_t *object)
{
    if (!artifacts->taken)
        return;
    json_object_set(object, "artifacts", artifacts->taken);
    json_object_set_new(object, "artifacts_folder",
                        json_text(artifacts->new_dir ? NULL : artifacts->path));
    skips_report(&artifacts->skips, "artifacts_", object);
}

void artifacts_free(struct artifacts *artifacts)
{
    fd_close(&artifacts->output);
    json_decref(artifacts->taken);
    json_decref(artifacts->skips.listed);
}
