/*
 * A symbolic link is kept if it points to a name inside the output folder, with ".." only at its
 * start. An absolute link into the workspace becomes relative. Holes and each hard link count
 * towards the policy's size.
 *
 * Obvious examples do not count as keys: a token with EXAMPLE in it, or a key's heading without
 * base64. A `release` line never frees the task's own credentials, or a key in a file's name.
 */
#include "runtime/files/artifacts.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/ipc/sync_channel.h"
#include "base/text.h"
#include "compiler/plan/plan.h"
#include "compiler/policy/path_search.h"
#include "compiler/policy/pattern.h"

enum {
    LINK_MEMBER_BYTES = 16, /* what a link adds to the record, besides its target */
    MAX_QUOTED_PATH = 300
};

struct harvest {
    struct artifacts *artifacts;
    const struct policy *policy;
    const struct secret_scan *secret_scan;
    const char *workspace_path;
    bool has_matched[MAX_ARTIFACT_PATTERNS];
    uint64_t max_bytes, taken_bytes, scanned_bytes, path_bytes, matching_ns;
    int result;
    struct error *err;
};

int artifacts_prepare(struct artifacts *artifacts, struct arena *arena,
                      const struct artifact_request *request, const char *task_id,
                      const char *input_dir, struct error *err)
{
    if (request->patterns.count == 0)
        return 0;
    const char *name =
        request->output ? request->output : arena_printf(arena, "artifacts-%s", task_id);
    *artifacts = (struct artifacts){request, path_from_here(arena, name), .taken = json_array()};
    if (artifact_output_open(&artifacts->output, request->output, name, input_dir) == 0)
        return 0;
    error_errno(err, "cannot put artifacts in %s", artifacts->path);
    error_remedy(err, "name another folder with --output");
    return error_classify(err, ERROR_INVALID_OUTPUT);
}

const char *artifacts_explain_skip(const char *reason)
{
    static const struct {
        const char *reason, *meaning;
    } meanings[] = {
        {"no_match", "nothing matches it"},
        {"not_allowed", "the policy's 'artifacts' rules do not allow it"},
        {"folder", "it is a folder; end the pattern with /** for its files"},
        {"link", "it is a link that could lead out of the output folder"},
        {"special_file", "it is a pipe, socket or device"},
        {"too_large", "it would pass the policy's artifacts 'size'"},
        {"too_many", "it would pass the cap on the number of artifacts"},
        {"too_deep", "its path is past the cap on depth or length"},
        {"mount", "it is a mount"},
        {"denied", "a file that the policy hides from the task keeps that place"},
        {"credential", "it holds one of the task's credentials"},
        {"key", "it holds what looks like a private key or a token"},
        {"unreadable", "it could not be read"},
        {"unwritable", "it could not be written"},
        {"not_run", "the command did not run"},
        {"still_running", "a process of the task may be alive"},
    };
    for (size_t i = 0; i < COUNT_OF(meanings); i++)
        if (text_equal(reason, meanings[i].reason))
            return meanings[i].meaning;
    return reason;
}

static bool any_rule_matches(struct harvest *harvest, artifact_rule_list rules, const char *path)
{
    uint64_t began = clock_cpu_ns();
    bool matches = false;
    LIST_EACH (rule, rules)
        matches = matches || pattern_matches(rule->pattern, path);
    harvest->matching_ns += clock_cpu_ns() - began;
    return matches;
}

static const char *note_failure(struct harvest *harvest, const char *path, const char *reason)
{
    if (harvest->result == 0)
        harvest->result = error_errno(harvest->err, "cannot copy the artifact '%.400s' to %.400s",
                                      path, harvest->artifacts->path);
    return reason;
}

static bool has_room_to_list(const struct harvest *harvest, size_t bytes)
{
    return json_array_size(harvest->artifacts->taken) < MAX_ARTIFACTS &&
           harvest->path_bytes + bytes <= MAX_ARTIFACT_PATH_BYTES;
}

static void list_taken(struct harvest *harvest, const char *path, const char *sha256, uint64_t size,
                       const char *target)
{
    json_t *artifact = json_pack("{s:o, s:s, s:I}", "path", json_text(path), "sha256", sha256,
                                 "size", (json_int_t)size);
    if (target)
        json_object_set_new(artifact, "link", json_text(target));
    json_array_append_new(harvest->artifacts->taken, artifact);
    harvest->path_bytes += strlen(path) + (target ? size + LINK_MEMBER_BYTES : 0);
}

static size_t count_dirs_above(const char *path)
{
    size_t count = 0;
    for (; *path; path++)
        count += *path == '/';
    return count;
}

/*
 * The folders above a link are real ones, so a leading ".." can be counted. A later one cannot: the
 * name before it may be a link, now or after another run into the same folder.
 */
static bool stays_inside(const char *target, size_t dirs_above)
{
    AUTO_FREE char *names = must_strdup(target);
    for (char *rest = names, *name; (name = strsep(&rest, "/"));) {
        if (text_equal(name, "..") && dirs_above-- == 0)
            return false;
        if (*name && !text_equal(name, ".") && !text_equal(name, ".."))
            dirs_above = 0;
    }
    return *target != '/';
}

/* The workspace's own path means nothing once the task has ended. */
static void make_relative(const char *workspace, const char *written, size_t dirs_above,
                          struct buffer *target)
{
    if (*written == '/' && path_is_within(written, workspace)) {
        written += strlen(workspace);
        written += strspn(written, "/");
        for (size_t i = 0; i < dirs_above; i++)
            buffer_puts(target, "../");
    }
    buffer_puts(target, *written ? written : ".");
}

/* This and the next two return why the entry was not taken, or NULL. */
static const char *take_link(struct harvest *harvest, const struct walk_entry *entry)
{
    char written[PATH_MAX + 1] = "";
    if (readlinkat(entry->dir, entry->name, written, PATH_MAX) < 0)
        return note_failure(harvest, entry->path, "unreadable");
    AUTO_BUFFER struct buffer target = {0};
    size_t dirs_above = count_dirs_above(entry->path);
    make_relative(harvest->workspace_path, written, dirs_above, &target);
    if (harvest->artifacts->request->follows_first_rules || !stays_inside(target.data, dirs_above))
        return "link";
    if (!has_room_to_list(harvest, strlen(entry->path) + target.length + LINK_MEMBER_BYTES))
        return "too_many";
    const char *reason = secret_scan_bytes(harvest->secret_scan, target.data, target.length);
    if (reason)
        return reason;
    if (artifact_output_put_link(&harvest->artifacts->output, entry->path, target.data) < 0)
        return note_failure(harvest, entry->path, "unwritable");
    char sha256[SHA256_HEX_SIZE];
    sha256_hex(target.data, target.length, sha256);
    list_taken(harvest, entry->path, sha256, target.length, target.data);
    return NULL;
}

static const char *take_file(struct harvest *harvest, const struct walk_entry *entry)
{
    uint64_t size = (uint64_t)entry->status.st_size;
    if (!has_room_to_list(harvest, strlen(entry->path)))
        return "too_many";
    /* Withheld files use none of the allowance, so reading them needs a bound of its own. */
    if (size > harvest->max_bytes - harvest->taken_bytes ||
        harvest->scanned_bytes / 2 > harvest->max_bytes + DEFAULT_ARTIFACT_BYTES)
        return "too_large";
    harvest->scanned_bytes += size;
    struct secret_scan scan = *harvest->secret_scan;
    scan.passes_examples = !harvest->artifacts->request->follows_first_rules;
    scan.passes_keys = any_rule_matches(harvest, harvest->policy->artifact_releases, entry->path);
    const char *reason;
    AUTO_FD int file = walk_open_file(entry);
    if (file < 0 || secret_scan_file(&scan, file, size, &reason) < 0)
        return note_failure(harvest, entry->path, "unreadable");
    if (reason)
        return reason;
    char sha256[SHA256_HEX_SIZE];
    if (artifact_output_put_file(&harvest->artifacts->output, entry, file, sha256) < 0)
        return note_failure(harvest, entry->path, "unwritable");
    list_taken(harvest, entry->path, sha256, size, NULL);
    harvest->taken_bytes += size;
    return NULL;
}

static const char *take(struct harvest *harvest, const struct walk_entry *entry)
{
    if (!any_rule_matches(harvest, harvest->policy->artifacts, entry->path))
        return "not_allowed";
    /* A name goes into the log, so no rule releases it. */
    const char *reason = secret_scan_bytes(harvest->secret_scan, entry->path, strlen(entry->path));
    if (reason)
        return reason;
    return S_ISLNK(entry->status.st_mode) ? take_link(harvest, entry) : take_file(harvest, entry);
}

static void suggest_rule(const char *verb, const char *path, struct buffer *out)
{
    AUTO_BUFFER struct buffer pattern = {0};
    for (; *path; path++) {
        if (strchr("*?[\\", *path))
            buffer_putc(&pattern, '\\');
        buffer_putc(&pattern, *path);
    }
    buffer_printf(out, "; to let it leave, add to the policy: artifacts { %s ", verb);
    policy_append_string(out, pattern.data);
    buffer_puts(out, " }");
}

static void describe_withholding(struct harvest *harvest, const char *path,
                                 const struct walk_entry *entry, const char *reason)
{
    struct error *err = &harvest->artifacts->withholding;
    if (secret_scan_bytes(harvest->secret_scan, path, strlen(path))) {
        error_set(err, "withheld an artifact whose name holds a secret");
        return;
    }
    AUTO_BUFFER struct buffer remedy = {0};
    if (text_equal(reason, "not_allowed"))
        suggest_rule("allow", path, &remedy);
    else if (text_equal(reason, "key") && entry && S_ISREG(entry->status.st_mode))
        suggest_rule("release", path, &remedy);
    /* A line that was cut short would be a wrong one. */
    error_set(err, "withheld the artifact '%.*s': %s%s", MAX_QUOTED_PATH, path,
              artifacts_explain_skip(reason),
              remedy.length <= MAX_QUOTED_PATH + 100 ? buffer_text(&remedy) : "");
}

static void withhold(struct harvest *harvest, const char *path, const struct walk_entry *entry,
                     const char *reason)
{
    struct artifacts *artifacts = harvest->artifacts;
    skips_add(&artifacts->skips, "path", path, reason);
    if (artifacts->withheld++ == 0)
        describe_withholding(harvest, path, entry, reason);
    if (artifact_output_move_older(&artifacts->output, path, entry) < 0 && harvest->result == 0)
        harvest->result =
            error_errno(harvest->err,
                        "an artifact was withheld, and an older file of its name in %.400s "
                        "cannot be moved",
                        artifacts->path);
}

/* What the walk cannot reach may hold declared files. */
static void skip(void *context, const char *path, const char *reason)
{
    withhold(context, path, NULL, reason);
}

static int visit(void *context, const struct walk_entry *entry, struct error *err)
{
    struct harvest *harvest = context;
    uint64_t began = clock_cpu_ns();
    const string_list *patterns = &harvest->artifacts->request->patterns;
    bool is_declared = false;
    bool is_entered = false;
    if (PATH_LIST_COVERING(harvest->artifacts->hidden, entry->path) ||
        (harvest->artifacts->is_sync_cut && text_starts_with(entry->name, SYNC_TEMP_PREFIX)))
        return WALK_ON;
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
    if (is_entered || !is_declared)
        return is_entered ? WALK_INSIDE : WALK_ON;
    mode_t mode = entry->status.st_mode;
    const char *reason;
    if (!S_ISREG(mode) && !S_ISLNK(mode))
        skips_add(&harvest->artifacts->skips, "path", entry->path,
                  S_ISDIR(mode) ? "folder" : "special_file");
    else if ((reason = take(harvest, entry)))
        withhold(harvest, entry->path, entry, reason);
    return WALK_ON;
}

static void finish_withholding(struct artifacts *artifacts)
{
    struct error *err = &artifacts->withholding;
    if (artifacts->withheld > 1)
        error_context(err, "%" PRIu64 " artifacts are missing", artifacts->withheld);
    error_classify(err, ERROR_ARTIFACTS_FAILED);
}

int artifacts_take(struct artifacts *artifacts, int workspace, const char *seen_as,
                   const struct policy *policy, const struct secret_scan *secret_scan,
                   struct error *err)
{
    if (!artifacts->taken)
        return 0;
    struct harvest harvest = {artifacts, policy, secret_scan, seen_as, .err = err};
    artifacts->skips.secret_scan = secret_scan;
    harvest.max_bytes =
        policy->artifact_size.set ? policy->artifact_size.value : DEFAULT_ARTIFACT_BYTES;
    int walked = walk_tree(workspace, &(struct walker){visit, skip, &harvest}, err);
    finish_withholding(artifacts);
    if (walked < 0) {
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
                        json_text(artifacts->output.new_dir ? NULL : artifacts->path));
    if (*artifacts->output.older_dir)
        json_object_set_new(object, "artifacts_older", json_text(artifacts->output.older_dir));
    skips_report(&artifacts->skips, "artifacts_", object);
}

void artifacts_free(struct artifacts *artifacts)
{
    fd_close(&artifacts->output.dir);
    json_decref(artifacts->taken);
    json_decref(artifacts->skips.listed);
}
