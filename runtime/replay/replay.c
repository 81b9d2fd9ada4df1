#include "runtime/replay/replay.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/policy/snapshot_read.h"
#include "runtime/checkpoint/apply.h"
#include "runtime/state/journal.h"
#include "runtime/state/state_dir.h"

void replay_free(struct replay *replay)
{
    objects_free(&replay->objects);
    recording_store_close(&replay->recording_store);
    json_decref(replay->contents);
    mapping_close(&replay->input);
    fd_close(&replay->dir);
    fd_close(&replay->tape);
    fd_close(&replay->outputs[0]);
    fd_close(&replay->outputs[1]);
}

static int damaged(const struct replay *replay, struct error *err)
{
    return error_coded(err, ERROR_RECORDING_DAMAGED,
                       "the recording of task '%s' is damaged or was edited: it does not match the "
                       "digest in the log",
                       replay->original);
}

static int unreadable(const struct replay *replay, struct error *err)
{
    if (errno == EBADMSG || errno == ENOENT)
        return damaged(replay, err);
    error_errno(err, "cannot unpack the recording of task '%s'", replay->original);
    return error_classify(err, ERROR_STATE_UNAVAILABLE);
}

static int unsupported(const struct replay *replay, struct error *err)
{
    return error_coded(err, ERROR_UNSUPPORTED, "task '%s' was recorded by a newer sealcell",
                       replay->original);
}

static int find_digest(struct replay *replay, const char *state_dir, struct error *err)
{
    struct audit_log *log = NULL;
    AUTO_JSON *records = NULL;
    bool is_read =
        audit_log_open(state_dir, &log, err) == 0 &&
        audit_log_task_records(log, DEFAULT_TENANT, replay->original, &records, err) == 0;
    audit_log_close(log);
    if (!is_read)
        return -1;
    for (size_t i = 0; i < json_array_size(records) && !replay->sha256; i++) {
        const json_t *recording = json_object_get(json_array_get(records, i), "recording");
        replay->sha256 = text_from_json(replay->recording_store.recordings.arena,
                                        json_object_get(recording, "sha256"));
    }
    if (replay->sha256)
        return 0;
    return error_coded(err, ERROR_RECORDING_DAMAGED,
                       "the log has no digest for the recording of task '%s', so it cannot be "
                       "trusted",
                       replay->original);
}

static const char *hash_at(const json_t *holder, const char *key)
{
    const char *sha256 = json_get_string(holder, key);
    return sha256 ? sha256 : "";
}

static int read_contents(struct replay *replay, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    objects_open(&replay->objects, replay->dir);
    if (objects_load_indexes(&replay->objects, 1) < 0 ||
        objects_read(&replay->objects, objects_find(&replay->objects, replay->sha256), &text) < 0)
        return unreadable(replay, err);
    replay->contents = json_loadb(buffer_text(&text), text.length, 0, NULL);
    int64_t version = json_get_integer(replay->contents, "v");
    return version >= 1 && version <= RECORDING_FORMAT ? 0 : unsupported(replay, err);
}

static void add_variables(struct arena *arena, const json_t *recorded, env_rule_list *rules)
{
    string_list variables = texts_from_json(arena, recorded);
    LIST_EACH (variable, variables) {
        char *value = arena_strdup(arena, *variable);
        const char *name = strsep(&value, "=");
        LIST_PUSH(arena, *rules, {name, value});
    }
}

/* What the policy passes on comes from the recording, and not from this caller. */
static void pin_variables(struct arena *arena, const json_t *recorded, struct policy *policy)
{
    env_rule_list rules = {0};
    LIST_EACH (rule, policy->env)
        if (rule->value)
            LIST_PUSH(arena, rules, *rule);
    add_variables(arena, recorded, &rules);
    policy->env = rules;
}

static int restore_policy(struct replay *replay, struct error *err)
{
    struct arena *arena = replay->recording_store.recordings.arena;
    const json_t *contents = replay->contents;
    AUTO_BUFFER struct buffer snapshot = {0};
    if (objects_read(&replay->objects, objects_find(&replay->objects, hash_at(contents, "policy")),
                     &snapshot) < 0)
        return unreadable(replay, err);
    struct policy *policy =
        snapshot_restore(arena, text_from_json(arena, json_object_get(contents, "policy_name")),
                         buffer_text(&snapshot));
    if (!policy)
        return unsupported(replay, err);
    pin_variables(arena, json_object_get(contents, "env"), policy);
    const json_t *image = json_object_get(contents, "image");
    const char *name = json_get_string(image, "name");
    if (name)
        policy->image =
            arena_printf(arena, "%.*s@%s", (int)strcspn(name, "@"), name, hash_at(image, "digest"));
    replay->policy = request_narrow_policy(arena, &replay->request, policy);
    return 0;
}

/* Returns a descriptor or -1. */
static int copy_out(struct replay *replay, const char *key, struct error *err)
{
    AUTO_FD int file = recording_store_make_file(&replay->recording_store, 0, err);
    if (file < 0)
        return -1;
    if (objects_copy(&replay->objects,
                     objects_find(&replay->objects, hash_at(replay->contents, key)), file) < 0)
        return unreadable(replay, err);
    return fd_take(&file);
}

static int restore_request(struct replay *replay, const char *output, struct error *err)
{
    struct arena *arena = replay->recording_store.recordings.arena;
    const json_t *contents = replay->contents;
    string_list command = texts_from_json(arena, json_object_get(contents, "command"));
    AUTO_FD int input = copy_out(replay, "stdin", err);
    if (input < 0)
        return -1;
    if (mapping_open(input, &replay->input) < 0)
        return unreadable(replay, err);
    replay->request = (struct request){
        .captures = true,
        .argv = arena_alloc(arena, (command.count + 1) * sizeof(char *)),
        .cwd = text_from_json(arena, json_object_get(contents, "cwd")),
        .has_cwd = true,
        .inputs.origin = text_from_json(arena, json_object_get(contents, "input_origin")),
        .stdin_bytes = replay->input.bytes,
        .stdin_length = replay->input.length,
        .stdin_stays_open = json_is_false(json_object_get(contents, "stdin_ended")),
        .forgoes_network = json_is_true(json_object_get(contents, "no_network")),
        .artifacts = {texts_from_json(arena, json_object_get(contents, "artifacts")),
                      output ? output
                             : path_join(arena, replay->recording_store.staged.path, "artifacts"),
                      .follows_first_rules =
                          !json_object_get(json_object_get(contents, "outcome"), "artifact_rules")},
        .replay = replay,
    };
    for (size_t i = 0; i < command.count; i++)
        replay->request.argv[i] = arena_strdup(arena, command.items[i]);
    add_variables(arena, json_object_get(contents, "request_env"), &replay->request.env);
    limits_from_json(json_object_get(contents, "limits"), replay->limits);
    return 0;
}

static int restore_streams(struct replay *replay, struct error *err)
{
    if ((replay->outputs[0] = copy_out(replay, "stdout", err)) < 0 ||
        (replay->outputs[1] = copy_out(replay, "stderr", err)) < 0)
        return -1;
    /* The original may have written to a pipe without limit, but this output is stored. */
    off_t written = lseek(replay->outputs[0], 0, SEEK_CUR) + lseek(replay->outputs[1], 0, SEEK_CUR);
    if (!replay->limits[LIMIT_OUTPUT].set)
        replay->limits[LIMIT_OUTPUT] =
            (struct limit){true, (uint64_t)written + DEFAULT_CAPTURE_LIMIT};
    if (!json_object_get(replay->contents, "tape"))
        return 0;
    if ((replay->tape = copy_out(replay, "tape", err)) < 0)
        return -1;
    replay->tape_size = (uint64_t)lseek(replay->tape, 0, SEEK_CUR);
    return 0;
}

int replay_unpack_tree(struct replay *replay, const char *tree, int root, int interrupt,
                       struct error *err)
{
    AUTO_MANIFEST struct manifest manifest = {0};
    if (manifest_load(&replay->objects, objects_find(&replay->objects, tree), &manifest) < 0)
        return unreadable(replay, err);
    if (manifest_apply(&manifest, &replay->objects, root,
                       (struct apply_options){.interrupt = interrupt}, err) == 0)
        return 0;
    return err->code == ERROR_WORKSPACE_DAMAGED ? damaged(replay, err) : -1;
}

/* It becomes a real folder again, since the task also sees it at /input. */
static int restore_input(struct replay *replay, struct error *err)
{
    const char *tree = json_get_string(replay->contents, "input");
    if (!tree)
        return 0;
    const char *input_tmp = recording_store_make_input_tmp(&replay->recording_store, err);
    if (!input_tmp)
        return -1;
    const char *path = path_join(replay->recording_store.recordings.arena, input_tmp, "input");
    AUTO_FD int root = mkdir(path, 0700) < 0 ? -1 : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0 || fchmod(root, 0755) < 0)
        return error_errno(err, "cannot make %s", path);
    replay->request.inputs.dir = path;
    return replay_unpack_tree(replay, tree, root, -1, err);
}

static int restore_input_files(struct replay *replay, struct error *err)
{
    struct arena *arena = replay->recording_store.recordings.arena;
    const json_t *files = json_object_get(replay->contents, "input_files");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *entry = json_array_get(files, i);
        AUTO_BUFFER struct buffer content = {0};
        if (objects_read(&replay->objects,
                         objects_find(&replay->objects, hash_at(entry, "content")), &content) < 0)
            return unreadable(replay, err);
        struct input_file file = {text_from_json(arena, json_object_get(entry, "path")),
                                  arena_strndup(arena, buffer_text(&content), content.length),
                                  content.length,
                                  json_is_true(json_object_get(entry, "executable"))};
        sha256_hex(file.content, file.length, file.sha256);
        LIST_PUSH(arena, replay->request.inputs.files, file);
    }
    return 0;
}

int replay_load(struct replay *replay, struct arena *arena, const char *original,
                const char *output, struct error *err)
{
    const char *state_dir;
    replay->original = original;
    if (request_check_task_id(original, err) < 0 || state_dir_prepare(arena, &state_dir, err) < 0 ||
        recording_store_open(&replay->recording_store, arena, state_dir, DEFAULT_TENANT, err) < 0 ||
        (replay->dir = recording_store_find(&replay->recording_store, original, err)) < 0 ||
        find_digest(replay, state_dir, err) < 0 || read_contents(replay, err) < 0)
        return -1;
    if (recording_store_make_staging_dir(&replay->recording_store, err) < 0 ||
        restore_request(replay, output, err) < 0 || restore_policy(replay, err) < 0 ||
        restore_streams(replay, err) < 0 || restore_input(replay, err) < 0)
        return -1;
    return restore_input_files(replay, err);
}
