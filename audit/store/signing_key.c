/*
 * The secret key beside the database. A rotation writes the next key to a second file, commits,
 * and then moves it over the first, so the key that the database names is always in one of them.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/store/store.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"

static int mismatch(const struct store *store, struct error *err)
{
    return error_coded(err, ERROR_AUDIT_DAMAGED,
                       "the signing key %s is not the key of the log beside it", store->paths.key);
}

static int load_matching(const struct store *store, const char *path, struct signing_key **out,
                         struct error *err)
{
    if (signing_key_load(path, out, err) < 0)
        return -1;
    if (verifier_key_equal(signing_key_verifier(*out), &store->key))
        return 0;
    signing_key_free(out);
    return mismatch(store, err);
}

/* A key may be kept with mode 400. */
static int open_to_erase(const char *path)
{
    int fd = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && errno == EACCES && chmod(path, 0600) == 0)
        fd = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    return fd;
}

static int overwrite(const char *path, struct error *err)
{
    static const char zeros[1024]; /* more than a key's file holds */
    AUTO_FD int fd = open_to_erase(path);
    if (fd < 0 && errno == ENOENT)
        return 0;
    if (fd < 0 || fd_write_all(fd, zeros, sizeof zeros) < 0 || fsync(fd) < 0)
        return error_errno(err, "cannot erase the signing key %s", path);
    return 0;
}

/* The old key must last until the rotation is on the disk. */
static int retire_old_key(const struct store *store, struct error *err)
{
    AUTO_FD int wal = open(store->paths.wal, O_RDONLY | O_CLOEXEC);
    if (store_sync_wal(store, wal, err) < 0 || overwrite(store->paths.key, err) < 0)
        return -1;
    if (rename(store->paths.next_key, store->paths.key) < 0)
        return error_errno(err, "cannot replace %s", store->paths.key);
    return store_sync_path(store->paths.dir, err);
}

/* A reader holds no lock, so a rotation may have come since it opened the database. */
static bool came_later(const struct store *store, const struct verifier_key *key)
{
    AUTO_STORE struct store now = {0};
    AUTO_BUFFER struct buffer text = {0};
    struct error ignored;
    verifier_key_format(key, &text);
    return store_open_for_reading(&now, path_parent(&now.arena, store->paths.dir), &ignored) == 0 &&
           sql_run(&now.sql, "SELECT 1 FROM keys WHERE verifier = ? AND first_size >= ?",
                   SQL_VALUES(SQL_TEXT(text.data), SQL_INTEGER(store->key_first_size)),
                   &ignored) > 0;
}

int store_load_signing_key(const struct store *store, struct signing_key **out, struct error *err)
{
    struct error no_next_key;
    if (load_matching(store, store->paths.key, out, err) == 0 ||
        load_matching(store, store->paths.next_key, out, &no_next_key) == 0)
        return 0;
    AUTO_SIGNING_KEY struct signing_key *now = NULL;
    if (signing_key_load(store->paths.key, &now, &no_next_key) == 0 &&
        came_later(store, signing_key_verifier(now)))
        return error_coded(err, ERROR_AUDIT_UNAVAILABLE, "the key was rotated just now; try again");
    err->code = ERROR_AUDIT_UNAVAILABLE;
    return error_remedy(err,
                        "put this log's key there with mode 600, or move %s aside to start a new "
                        "log with a new key",
                        store->paths.dir);
}

int store_load_settled_key(const struct store *store, struct signing_key **out, struct error *err)
{
    return load_matching(store, store->paths.key, out, err);
}

int store_take_signing_key(const struct store *store, struct signing_key **out, struct error *err)
{
    if (store_load_settled_key(store, out, err) == 0)
        return 0;
    if (load_matching(store, store->paths.next_key, out, err) < 0)
        return store_load_signing_key(store, out, err);
    if (retire_old_key(store, err) == 0)
        return 0;
    signing_key_free(out);
    return error_context(err, "the key is rotated, but the old one is still there");
}

int store_create_next_key(const struct store *store, struct signing_key **out, struct error *err)
{
    const char *path = store->paths.next_key;
    AUTO_FD int old = open_to_erase(store->paths.key);
    if (old < 0)
        return error_errno(err, "cannot rotate, since %s could not be erased", store->paths.key);
    /* One left by a rotation that never committed has signed nothing that anyone saw. */
    if (unlink(path) < 0 && errno != ENOENT)
        return error_errno(err, "cannot remove %s", path);
    if (signing_key_create(path, store->key.name, out, err) < 0)
        return -1;
    return store_sync_path(store->paths.dir, err);
}

int store_check_key(const struct store *store, struct error *err)
{
    /* Read in this order, a concurrent rotation cannot be missed. */
    const char *const paths[] = {store->paths.key, store->paths.next_key, store->paths.key};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        AUTO_SIGNING_KEY struct signing_key *key = NULL;
        struct error unreadable; /* as in a copy made for an auditor */
        if (signing_key_load(paths[i], &key, &unreadable) < 0) {
            if (paths[i] == store->paths.key)
                return 0;
        } else if (verifier_key_equal(signing_key_verifier(key), &store->key) ||
                   came_later(store, signing_key_verifier(key))) {
            return 0;
        }
    }
    return mismatch(store, err);
}

static bool column_is(sqlite3_stmt *row, int column, const char *text)
{
    size_t length = 0;
    const char *stored = sql_bytes(row, column, &length);
    return length == strlen(text) && memcmp(stored, text, length) == 0;
}

/* Unlike a key that a person typed, a stored one has a single spelling. */
static bool read_key_row(const struct store *store, sqlite3_stmt *row, struct verifier_key *key)
{
    AUTO_BUFFER struct buffer text = {0};
    struct error invalid;
    if (verifier_key_parse(sql_bytes(row, 1, NULL), key, &invalid) < 0)
        return false;
    verifier_key_format(key, &text);
    return column_is(row, 1, text.data) && column_is(row, 2, store->origin);
}

int store_keys(struct store *store, struct key_chain *out, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found =
        sql_query(&store->sql, "SELECT first_size, verifier, origin FROM keys ORDER BY first_size",
                  NULL, &row, err);
    for (; found > 0; found = sql_next(&store->sql, row, err)) {
        struct chained_key link = {.first_size = sql_integer(row, 0)};
        if (out->keys.count > MAX_ROTATIONS || !read_key_row(store, row, &link.key))
            return error_coded(err, ERROR_AUDIT_DAMAGED,
                               "%s is damaged: its list of keys is not valid",
                               store->paths.database);
        LIST_PUSH(&out->arena, out->keys, link);
    }
    return found;
}

int store_vouches_for(struct store *store, const struct verifier_key *signer, uint64_t size,
                      const struct hash *root, struct error *err)
{
    AUTO_BUFFER struct buffer note = {0};
    struct merkle_tree tree;
    struct hash last;
    uint64_t newest = 0;
    if (store->key_first_size == 0 || verifier_key_equal(signer, &store->key))
        return 1;
    if (store_newest_checkpoint(store, &newest, &note, err) < 0)
        return -1;
    if (size > newest)
        return 0;
    if (store_tree_at(store, size, &tree, &last, err) < 0)
        return -1;
    struct hash ours = merkle_root(&tree);
    return hash_equal(&ours, root);
}
