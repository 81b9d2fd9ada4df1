#include "runtime/project/guard/new_secrets.h"

#include <fcntl.h>
#include <string.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/policy/path_search.h"
#include "compiler/policy/workspace_rules.h"

void new_secrets_begin(struct new_secrets *secrets, const struct policy *policy, int dir)
{
    struct inode_identity identity;
    secrets->found_set = json_object();
    path_filter_begin(&secrets->filter, policy, &secrets->git);
    LIST_EACH (path, secrets->hidden)
        if (inode_identify(dir, *path, &identity) == 0)
            LIST_PUSH(&secrets->filter.arena, secrets->hidden_inodes, identity);
}

void new_secrets_free(struct new_secrets *secrets)
{
    if (!secrets->found_set)
        return;
    path_filter_free(&secrets->filter);
    json_decref(secrets->found_set);
    buffer_free(&secrets->folder);
    buffer_free(&secrets->path);
    *secrets = (struct new_secrets){0};
}

/* `folder` is relative to the project, and empty for the project itself. */
static void move_to_folder(struct new_secrets *secrets, const char *folder)
{
    struct buffer *prefix = &secrets->folder;
    buffer_free(prefix);
    secrets->folder_matches = false;
    while (folder[prefix->length]) {
        const char *rest = folder + prefix->length;
        buffer_append(prefix, rest, 1 + strcspn(rest + 1, "/"));
        secrets->folder_matches = secrets->folder_matches ||
                                  path_filter_hides_if_untracked(&secrets->filter, prefix->data);
    }
}

static bool would_be_hidden(const struct new_secrets *secrets, const char *path)
{
    const struct workspace_rule *rule =
        workspace_rule_for(secrets->filter.policy, path, !path_is_in_public_folder(path));
    return rule && workspace_rule_denies(rule);
}

static bool was_there(const struct new_secrets *secrets, const char *path)
{
    const char *const *given = PATH_LIST_COVERING(secrets->let_in, path);
    return (given && text_equal(*given, path)) || PATH_LIST_COVERING(secrets->hidden, path);
}

static bool has_hidden_inode(const struct new_secrets *secrets, const char *path)
{
    struct inode_identity identity;
    struct stat status;
    /* A mount covers one name of a file. */
    if (lstat(path, &status) < 0 || (!S_ISDIR(status.st_mode) && status.st_nlink > 1) ||
        inode_identify(AT_FDCWD, path, &identity) < 0)
        return false;
    LIST_EACH (hidden, secrets->hidden_inodes)
        if (inode_is_same(*hidden, identity))
            return true;
    return false;
}

/* A mount goes with its file or folder when the user renames that. */
static bool is_hidden_under_a_new_name(const struct new_secrets *secrets, const char *path)
{
    AUTO_ARENA struct arena arena = {0};
    for (const char *at = path_join(&arena, secrets->project, path);
         !text_equal(at, secrets->project); at = path_parent(&arena, at))
        if (has_hidden_inode(secrets, at))
            return true;
    return false;
}

void new_secrets_consider(struct new_secrets *secrets, const char *folder, const char *name)
{
    struct buffer *path = &secrets->path;
    if (secrets->found.count == MAX_NEW_SECRETS || !path_is_within(folder, secrets->project))
        return;
    folder += strlen(secrets->project);
    folder += *folder == '/';
    if (!text_equal(folder, buffer_text(&secrets->folder)))
        move_to_folder(secrets, folder);
    buffer_reserve(path, 0);
    buffer_set_length(path, 0);
    buffer_puts(path, folder);
    buffer_puts(path, *folder ? "/" : "");
    buffer_puts(path, name);
    /* The first test is quick, and rules out nearly every file. */
    if ((!secrets->folder_matches &&
         !path_filter_hides_if_untracked(&secrets->filter, path->data)) ||
        json_object_get(secrets->found_set, path->data) || was_there(secrets, path->data) ||
        !would_be_hidden(secrets, path->data) || is_hidden_under_a_new_name(secrets, path->data))
        return;
    json_object_set_new_nocheck(secrets->found_set, path->data, json_true());
    LIST_PUSH(&secrets->filter.arena, secrets->found,
              arena_strdup(&secrets->filter.arena, path->data));
}
