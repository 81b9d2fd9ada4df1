/*
 * The sender scans its tree into a new index, and compares that with the index of the last sync.
 * It then sends, in this order:
 *
 *   1. Moves of files. A renamed folder is a new folder into which its files move, because
 *      overlayfs cannot rename a folder of its lower layer.
 *   2. Removals, and files that have shrunk, which make room for the rest.
 *   3. All else that is new or changed.
 *   4. The attributes of folders, deepest first, since the steps before disturb them.
 */
#include <errno.h>
#include <stdlib.h>

#include "backends/microvm/sync/content.h"
#include "backends/microvm/sync/sync.h"
#include "base/fs/fd.h"
#include "base/text.h"

struct sync_sender {
    int root;
    struct sync_send_options options;
    struct sync_index sent;
    bool has_forgotten;
};

struct sync_pass {
    struct sync_index *old, *new;
    struct sync_writer writer;
    struct sync_entry *cursors[SYNC_CURSOR_COUNT]; /* the receiver's */
    struct sync_locator locator;
    enum sync_writers writers;
    struct sync_totals totals;
};

struct remote_cursor {
    struct sync_writer *writer;
    enum sync_cursor_id id;
};

struct sync_sender *sync_sender_new(int root, struct sync_send_options options)
{
    struct sync_sender *sender = must_alloc(sizeof *sender);
    *sender = (struct sync_sender){root, options};
    return sender;
}

void sync_sender_free(struct sync_sender *sender)
{
    if (sender)
        sync_index_free(&sender->sent);
    free(sender);
}

void sync_sender_forget(struct sync_sender *sender)
{
    sync_index_free(&sender->sent);
    sender->has_forgotten = true;
}

int sync_sender_mark_synced(struct sync_sender *sender, struct error *err)
{
    sync_sender_forget(sender);
    if (sync_index_scan(&sender->sent, (struct sync_scan){sender->root, sender->options.may_unlock},
                        err) < 0) {
        sync_sender_forget(sender);
        return -1;
    }
    if (sync_writers_of(sender->root, sender->options.may_unlock) != WRITERS_UNSEEN)
        sync_settle_all(&sender->sent);
    sender->has_forgotten = false;
    return 0;
}

static bool is_folder(const struct sync_entry *entry)
{
    return S_ISDIR(entry->stamp.mode);
}

static bool is_file(const struct sync_entry *entry)
{
    return S_ISREG(entry->stamp.mode) && !entry->is_left_alone;
}

static bool is_same_file(const struct sync_entry *left, const struct sync_entry *right)
{
    return right && is_file(right) && sync_stamp_compare_identity(&left->stamp, &right->stamp) == 0;
}

static bool has_peers_attributes(const struct sync_entry *entry)
{
    const struct sync_stamp *now = &entry->stamp, *then = entry->peer ? &entry->peer->stamp : NULL;
    return then && now->mode == then->mode && now->modified.tv_sec == then->modified.tv_sec &&
           now->modified.tv_nsec == then->modified.tv_nsec;
}

static void pair(struct sync_entry *new, struct sync_entry *old)
{
    new->peer = old;
    old->peer = new;
    new->is_made = is_folder(old) && !old->is_left_alone;
    new->is_unknown = old->is_left_alone;
    /* The receiver has one folder for both, so routes to the old members lead through the new. */
    EACH_MEMBER (member, old)
        member->parent = new;
}

static void pair_by_path(struct sync_pass *pass)
{
    LIST_EACH (folder, pass->old->folders)
        EACH_MEMBER (old, *folder)
            old->peer = NULL;
    if (pass->old->root)
        pair(pass->new->root, pass->old->root);
    LIST_EACH (folder, pass->new->folders) {
        const struct sync_entry *old_folder = (*folder)->peer;
        EACH_MEMBER (new, *folder) {
            struct sync_entry *old =
                old_folder ? sync_index_find_member(old_folder, new->name) : NULL;
            new->is_unknown = (*folder)->is_unknown;
            new->is_blocked = (*folder)->is_blocked;
            if (!old)
                continue;
            if (new->is_mount || is_folder(new) == is_folder(old))
                pair(new, old);
            else
                new->is_blocked = true;
        }
    }
}

/* The receiver unlocks each folder that it enters, so each needs its attributes again. */
static int step_remotely(void *context, struct sync_entry *member)
{
    const struct remote_cursor *cursor = context;
    if (!member) {
        sync_write(cursor->writer, (struct sync_record){SYNC_LEAVE, cursor->id});
        return 0;
    }
    if (!member->is_made)
        sync_write(cursor->writer, (struct sync_record){SYNC_FOLDER, .name = member->name});
    member->is_made = member->is_touched = true;
    sync_write(cursor->writer, (struct sync_record){SYNC_ENTER, cursor->id, member->name});
    return 0;
}

/* Makes the folders on the way. Only the target cursor may be sent where that is needed. */
static void go_to(struct sync_pass *pass, enum sync_cursor_id id, struct sync_entry *folder)
{
    pass->new->root->is_touched = true;
    sync_travel(&pass->cursors[id], folder, step_remotely,
                &(struct remote_cursor){&pass->writer, id});
}

/* Sends a record about `entry`, with its name and attributes. */
static void send_record(struct sync_pass *pass, enum sync_record_kind kind,
                        const struct sync_entry *entry, const char *other)
{
    go_to(pass, SYNC_TARGET, entry->parent);
    sync_write(&pass->writer,
               (struct sync_record){kind, .name = entry->name, .other = other,
                                    .mode = entry->stamp.mode, .modified = entry->stamp.modified});
    pass->totals.entries++;
}

/* A name that the receiver has for this file, and that the file has lost. */
static struct sync_entry *find_former_name(const struct sync_index *old, struct sync_entry *new)
{
    /* The search for a file's next name goes on from where the last one ended. */
    size_t *next = &new->original->names_tried;
    for (size_t first = sync_index_find_file(old, &new->stamp); first + *next < old->files.count;) {
        struct sync_entry *name = old->files.items[first + (*next)++];
        if (!is_same_file(new, name))
            break;
        if (!name->is_absent && !is_same_file(name, name->peer) &&
            !(name->peer && name->peer->is_left_alone))
            return name;
    }
    return NULL;
}

static void send_move(struct sync_pass *pass, struct sync_entry *new)
{
    /* Without a birth time, an inode number may be that of a file since removed. */
    if (!is_file(new) || new->is_blocked || !new->stamp.born_ns || is_same_file(new, new->peer))
        return;
    struct sync_entry *old = find_former_name(pass->old, new);
    if (!old)
        return;
    go_to(pass, SYNC_SOURCE, old->parent);
    send_record(pass, SYNC_MOVE, new, old->name);
    if (old->peer)
        old->peer->peer = NULL;
    if (new->peer)
        new->peer->is_absent = true;
    old->is_absent = true;
    new->peer = old;
}

static void send_moves(struct sync_pass *pass)
{
    LIST_EACH (folder, pass->old->folders)
        (*folder)->is_made = true;
    LIST_EACH (folder, pass->new->folders)
        EACH_MEMBER (new, *folder)
            send_move(pass, new);
    if (pass->cursors[SYNC_SOURCE] != pass->new->root)
        go_to(pass, SYNC_SOURCE, pass->new->root);
}

static void send_removals(struct sync_pass *pass, struct sync_entry *folder)
{
    if (folder->is_unknown) {
        go_to(pass, SYNC_TARGET, folder);
        /* Under the name of a file that is not wanted, the receiver may have a folder that is. */
        EACH_MEMBER (new, folder)
            if (!new->is_left_alone || new->is_mount || is_folder(new))
                sync_write(&pass->writer, (struct sync_record){SYNC_KEEP, .name = new->name});
        sync_write(&pass->writer, (struct sync_record){SYNC_PRUNE});
    } else if (folder->peer) {
        EACH_MEMBER (old, folder->peer)
            if (!old->peer && !old->is_absent)
                send_record(pass, SYNC_REMOVE, old, NULL);
    }
}

static void find_current_files(struct sync_pass *pass)
{
    LIST_EACH (file, pass->new->files) {
        struct sync_entry *new = *file, *old = new->peer;
        if (is_same_file(new, old) && old->stamp.is_settled && has_peers_attributes(new) &&
            old->stamp.changed_ns == new->stamp.changed_ns && old->stamp.size == new->stamp.size) {
            new->is_current = new->stamp.is_settled = true;
            new->original->holder = new;
        }
    }
}

static void send_hard_link(struct sync_pass *pass, struct sync_entry *file,
                           const struct sync_entry *holder)
{
    go_to(pass, SYNC_SOURCE, holder->parent);
    send_record(pass, SYNC_LINK, file, holder->name);
    file->stamp = holder->stamp;
}

/* The receiver keeps what it has, and the stamp stays unsettled, so the next sync tries again. */
static void leave_for_later(struct sync_entry *file)
{
    file->stamp.born_ns = 0; /* what the receiver has is not this file, so it must not be moved */
}

static int send_content(struct sync_pass *pass, struct sync_entry *file, struct error *err)
{
    struct sync_stamp stamp;
    int dir = sync_locate(&pass->locator, pass->new, file->parent);
    AUTO_FD int fd = dir < 0 ? -1 : sync_content_open(dir, file->name, pass->writers, &stamp);
    /* EWOULDBLOCK is a lease of the task's, which this attempt has begun to break. */
    if (fd < 0 && (sync_has_vanished(errno) || errno == EWOULDBLOCK)) {
        leave_for_later(file);
        return 0;
    }
    if (fd < 0)
        return sync_entry_error(file, "open", err);
    go_to(pass, SYNC_TARGET, file->parent);
    if (sync_content_send(&pass->writer, fd, file->name, &stamp, &pass->totals.bytes) < 0)
        return sync_entry_error(file, "read", err);
    pass->totals.entries++;
    if (sync_stamp_compare_identity(&stamp, &file->stamp) == 0)
        file->original->holder = file;
    else
        stamp.is_settled = false; /* it was replaced since the scan, so its links are not known */
    file->stamp = stamp;
    return 0;
}

static int send_file(struct sync_pass *pass, struct sync_entry *file, struct error *err)
{
    if (file->is_current || pass->writer.errnum)
        return 0;
    file->is_current = true;
    if (!file->original->holder)
        return send_content(pass, file, err);
    send_hard_link(pass, file, file->original->holder);
    return 0;
}

static int send_if_shrunk(struct sync_pass *pass, struct sync_entry *entry, struct error *err)
{
    bool has_shrunk = entry->peer && entry->stamp.allocated < entry->peer->stamp.allocated;
    return is_file(entry) && has_shrunk ? send_file(pass, entry, err) : 0;
}

static int send_if_changed(struct sync_pass *pass, struct sync_entry *entry, struct error *err)
{
    const struct sync_entry *old = entry->peer;
    bool is_unchanged = has_peers_attributes(entry) && !old->is_left_alone;
    if (entry->is_left_alone) {
        if (entry->is_mount && !old)
            send_record(pass, SYNC_MOUNT_POINT, entry, NULL);
    } else if (is_file(entry)) {
        return send_file(pass, entry, err);
    } else if (is_folder(entry)) {
        if (!entry->is_made)
            send_record(pass, SYNC_FOLDER, entry, NULL);
        entry->is_made = true;
    } else if (entry->link_text) {
        if (!is_unchanged || !text_equal(entry->link_text, old->link_text))
            send_record(pass, SYNC_SYMLINK, entry, entry->link_text);
    } else if (!is_unchanged) {
        send_record(pass, SYNC_NODE, entry, NULL);
    }
    return 0;
}

static void send_folder_attributes(struct sync_pass *pass)
{
    for (size_t i = pass->new->folders.count; i-- > 0;) {
        const struct sync_entry *folder = pass->new->folders.items[i];
        if (!folder->is_touched && has_peers_attributes(folder))
            continue;
        if (folder->parent)
            send_record(pass, SYNC_ATTRIBUTES, folder, NULL);
        else
            sync_write(&pass->writer,
                       (struct sync_record){SYNC_ROOT_ATTRIBUTES, .mode = folder->stamp.mode,
                                            .modified = folder->stamp.modified});
    }
}

static int for_each_entry(struct sync_pass *pass,
                          int (*send)(struct sync_pass *, struct sync_entry *, struct error *),
                          struct error *err)
{
    LIST_EACH (folder, pass->new->folders)
        EACH_MEMBER (entry, *folder)
            if (send(pass, entry, err) < 0)
                return -1;
    return 0;
}

static int send_differences(struct sync_pass *pass, struct error *err)
{
    pass->cursors[SYNC_TARGET] = pass->cursors[SYNC_SOURCE] = pass->new->root;
    pair_by_path(pass);
    send_moves(pass);
    LIST_EACH (folder, pass->new->folders)
        send_removals(pass, *folder);
    find_current_files(pass);
    if (for_each_entry(pass, send_if_shrunk, err) < 0 ||
        for_each_entry(pass, send_if_changed, err) < 0)
        return -1;
    send_folder_attributes(pass);
    return 0;
}

int sync_send_part(struct sync_sender *sender, struct sync_filter filter, int stream,
                   struct sync_totals *totals, struct error *err)
{
    bool may_unlock = sender->options.may_unlock;
    struct sync_index new = {0};
    struct sync_pass pass = {.old = &sender->sent,
                             .new = &new,
                             .writer.fd = stream,
                             .locator = {sender->root, may_unlock},
                             .writers = sync_writers_of(sender->root, may_unlock)};
    int result = sync_index_scan(
        &new, (struct sync_scan){sender->root, may_unlock, filter, &pass.writer}, err);
    if (result == 0) {
        new.root->is_unknown = sender->has_forgotten;
        result = send_differences(&pass, err);
    }
    sync_locator_close(&pass.locator);
    sync_write(&pass.writer,
               (struct sync_record){SYNC_END, .number = result < 0 ? err->errnum : 0});
    errno = pass.writer.errnum;
    if (result == 0 && errno)
        result = error_errno(err, "cannot write the sync's stream");
    sync_index_free(&sender->sent);
    sync_index_sort_files(&new); /* sending has changed some stamps */
    sender->sent = new;
    sender->has_forgotten = false;
    if (result < 0)
        sync_sender_forget(sender);
    if (totals)
        *totals = pass.totals;
    return result;
}

int sync_send(struct sync_sender *sender, int stream, struct sync_totals *totals, struct error *err)
{
    return sync_send_part(sender, (struct sync_filter){0}, stream, totals, err);
}
