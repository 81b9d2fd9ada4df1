/* A verdict for each node of a fleet, and their sum. */
#include "audit/verify/fleet.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "audit/format/saved_text.h"
#include "audit/verify/chain.h"
#include "base/fs/fd.h"
#include "base/text.h"

static const struct {
    const char *name, *words;
} statuses[] = {
    [NODE_UNCHECKED] = {"unchecked", "unchecked"},
    [NODE_SOUND] = {"sound", "sound"},
    [NODE_MISSING] = {"missing", "missing"},
    [NODE_ROLLED_BACK] = {"rolled_back", "rolled back"},
    [NODE_FORKED] = {"forked", "forked"},
    [NODE_DAMAGED] = {"damaged", "damaged"},
    [NODE_UNKNOWN] = {"unknown", "unknown"},
};

const char *node_status_name(enum node_status status)
{
    return statuses[status].name;
}

const char *node_status_words(enum node_status status)
{
    return statuses[status].words;
}

/* Only a regular file, since one node's pipe would keep all the others waiting. */
static const char *find_file(struct arena *arena, const char *dir, const char *node,
                             const char *suffix, struct error *err)
{
    const char *path = arena_printf(arena, "%s/%s%s", dir, node, suffix);
    struct stat status;
    if (stat(path, &status) < 0)
        error_errno(err, "cannot read %s", path);
    else if (!S_ISREG(status.st_mode))
        error_set(err, "%s is not a regular file", path);
    else
        return path;
    return NULL;
}

/* The error's code is ERROR_AUDIT_DAMAGED where the file could be read, and is no checkpoint. */
static int read_checkpoint(struct arena *arena, const char *dir, const char *node,
                           const char **note, struct checkpoint *out, struct error *err)
{
    const char *path = find_file(arena, dir, node, CHECKPOINT_SUFFIX, err);
    if (!path)
        return -1;
    if (saved_text_read(arena, path, MAX_CHECKPOINT_SIZE, note, err) < 0)
        return err->errnum ? -1 : error_classify(err, ERROR_AUDIT_DAMAGED);
    if (checkpoint_parse(*note, out, err) == 0)
        return 0;
    error_context(err, "%s", path);
    return error_classify(err, ERROR_AUDIT_DAMAGED);
}

static int check_origin(const struct fleet *fleet, struct fleet_node *node, const char *origin)
{
    const char *trusted = node->keys.items[0].name;
    if (text_equal(origin, trusted))
        return 0;
    LIST_EACH (other, fleet->nodes)
        if (other->keys.count > 0 && text_equal(origin, other->keys.items[0].name))
            return verdict_damage(&node->verdict, DAMAGE_SIGNATURE, NO_RECORD,
                                  "its checkpoint is of the log of node %s", other->name);
    return verdict_damage(&node->verdict, DAMAGE_SIGNATURE, NO_RECORD,
                          "its checkpoint is of the log %s, but its trusted key is of %s", origin,
                          trusted);
}

/* Any key of a rotated log leads to the others, but a log from before a rotation knows only one. */
static const struct verifier_key *leading_key(const struct fleet_node *node, const char *note)
{
    struct checkpoint checkpoint;
    struct error not_this_one;
    LIST_EACH (key, node->keys)
        if (checkpoint_verify(note, key, &checkpoint, &not_this_one) == 0)
            return key;
    return &node->keys.items[0];
}

/* -1 with damage in the node's verdict, or with `err` where there is no telling. */
static int verify_files(const struct fleet *fleet, struct fleet_node *node,
                        struct verify_request request, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    struct checkpoint newest, earlier = {0};
    if (!node->has_checkpoint)
        return verdict_damage(&node->verdict, DAMAGE_UNSIGNED, NO_RECORD,
                              "its export has no checkpoint beside it");
    if (read_checkpoint(&arena, fleet->dir, node->name, &request.checkpoint, &newest, err) < 0)
        return err->code == ERROR_AUDIT_DAMAGED
                   ? verdict_damage(&node->verdict, DAMAGE_SIGNATURE, NO_RECORD, "%s", err->message)
                   : -1;
    if (check_origin(fleet, node, newest.origin) < 0)
        return -1;
    if (node->has_earlier_checkpoint &&
        read_checkpoint(&arena, fleet->earlier_dir, node->name, &request.since, &earlier, err) < 0)
        return -1;
    if (request.since && !text_equal(earlier.origin, newest.origin))
        return verdict_damage(&node->verdict, DAMAGE_FORK, NO_RECORD,
                              "its log was replaced: the earlier checkpoint is of %s, not %s",
                              earlier.origin, newest.origin);
    node->earlier_size = earlier.size;
    const char *path = find_file(&arena, fleet->dir, node->name, EXPORT_SUFFIX, err);
    if (!path)
        return -1;
    AUTO_FD int export = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (export < 0)
        return error_errno(err, "cannot read %s", path);
    request.export_fd = export;
    request.key = leading_key(node, request.checkpoint);
    request.required_keys = node->keys;
    request.trust = fleet->trust;
    return audit_verify(&request, &node->verdict, err);
}

static enum node_status judge(const struct fleet *fleet, struct fleet_node *node,
                              struct verify_request request)
{
    struct error *problem = &node->verdict.problem;
    struct error err = {0};
    bool is_trusted = node->keys.count > 0;
    if (!node->has_export && (is_trusted || node->was_there_earlier)) {
        error_set(problem, "it %s, but has no export",
                  is_trusted ? "has a trusted key" : "is in the earlier folder");
        return NODE_MISSING;
    }
    if (!is_trusted) {
        error_set(problem, "the list has no key for it");
        return NODE_UNKNOWN;
    }
    int result = verify_files(fleet, node, request, &err);
    enum damage damage = node->verdict.damage;
    if (damage == DAMAGE_ROLLBACK)
        return NODE_ROLLED_BACK;
    if (damage != DAMAGE_NONE)
        return damage == DAMAGE_FORK ? NODE_FORKED : NODE_DAMAGED;
    *problem = err;
    return result < 0 ? NODE_UNCHECKED : NODE_SOUND;
}

void fleet_verify_node(struct fleet *fleet, struct fleet_node *node, line_visitor *visit,
                       void *context)
{
    struct fleet_totals *totals = &fleet->totals;
    node->status = judge(fleet, node, (struct verify_request){.visit = visit, .context = context});
    fleet->counts[node->status]++;
    if (node->status != NODE_SOUND)
        return;
    totals->records += node->verdict.records;
    totals->archived += node->verdict.archived;
    totals->tasks += node->verdict.tasks;
    for (enum concern concern = 0; concern < CONCERN_COUNT; concern++)
        totals->concerns[concern] += node->verdict.concerns[concern].count;
    totals->without_earlier_checkpoint += !node->has_earlier_checkpoint;
}

bool fleet_is_sound(const struct fleet *fleet)
{
    return fleet->counts[NODE_SOUND] == fleet->nodes.count;
}

bool fleet_has_failed(const struct fleet *fleet)
{
    return fleet->counts[NODE_SOUND] + fleet->counts[NODE_UNCHECKED] < fleet->nodes.count;
}
