/* The store's layout: creating, opening and closing it. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/store/schema.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"

enum {
    APPLICATION_ID = 0x5365616c, /* "Seal" */
    SMALLEST_DATABASE = 512
};

static struct store_paths paths_in(struct arena *arena, const char *state_dir, const char *name)
{
    const char *dir = path_join(arena, state_dir, name);
    return (struct store_paths){
        .dir = dir,
        .database = path_join(arena, dir, "log.db"),
        .wal = path_join(arena, dir, "log.db-wal"),
        .key = path_join(arena, dir, "signing.key"),
        .next_key = path_join(arena, dir, "signing.key.next"),
        .size = path_join(arena, dir, "size"),
    };
}

static bool is_absent(const char *path)
{
    struct stat status;
    return lstat(path, &status) < 0 && errno == ENOENT;
}

static int open_database(struct sql *sql, const char *path, int flags, const char *parameters,
                         struct error *err)
{
    AUTO_BUFFER struct buffer uri = {0};
    buffer_puts(&uri, *path == '/' ? "file://" : "file:");
    for (const char *at = path; *at; at++) {
        if (*at == '%' || *at == '?' || *at == '#')
            buffer_printf(&uri, "%%%02x", *at);
        else
            buffer_putc(&uri, *at);
    }
    buffer_puts(&uri, parameters);
    return sql_open(sql, uri.data, flags, path, err);
}

int store_sync_path(const char *path, struct error *err)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 || fsync(fd) < 0 ? error_errno(err, "cannot sync %s", path) : 0;
}

/* Needs no journal: the draft is synced whole before it takes the log's name. */
static int write_empty_log(const char *path, const struct signing_key *key, struct error *err)
{
    const struct verifier_key *verifier = signing_key_verifier(key);
    AUTO_BUFFER struct buffer script = {0};
    AUTO_BUFFER struct buffer key_text = {0};
    AUTO_BUFFER struct buffer note = {0};
    AUTO_SQL struct sql sql = {0};
    buffer_printf(&script,
                  "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; BEGIN;"
                  "PRAGMA application_id=%d",
                  APPLICATION_ID);
    verifier_key_format(verifier, &key_text);
    checkpoint_sign(key, verifier->name, &(struct merkle_tree){0}, &note);
    if (mknod(path, S_IFREG | 0600, 0) < 0)
        return error_errno(err, "cannot create %s", path);
    if (open_database(&sql, path, SQLITE_OPEN_READWRITE, "", err) < 0 ||
        sql_script(&sql, script.data, err) < 0 || schema_create(&sql, err) < 0 ||
        sql_run(&sql, "INSERT INTO keys VALUES(0, ?, ?)",
                SQL_VALUES(SQL_TEXT(verifier->name), SQL_TEXT(key_text.data)), err) < 0 ||
        sql_run(&sql, "INSERT INTO checkpoints VALUES(0, ?)", SQL_VALUES(SQL_TEXT(note.data)),
                err) < 0)
        return -1;
    return sql_script(&sql, "COMMIT; PRAGMA journal_mode=WAL", err);
}

static int write_draft(const struct store_paths *draft, const struct signing_key *given,
                       struct error *err)
{
    AUTO_SIGNING_KEY struct signing_key *fresh = NULL;
    if (mkdir(draft->dir, 0700) < 0)
        return error_errno(err, "cannot create %s", draft->dir);
    int saved = given ? signing_key_save(given, draft->key, err)
                      : signing_key_create(draft->key, NULL, &fresh, err);
    if (saved < 0 || write_empty_log(draft->database, given ? given : fresh, err) < 0 ||
        store_sync_path(draft->database, err) < 0)
        return -1;
    return store_sync_path(draft->dir, err);
}

static void discard_draft(const struct store_paths *draft)
{
    unlink(draft->key);
    unlink(draft->database);
    rmdir(draft->dir);
}

bool store_exists(const char *state_dir)
{
    AUTO_ARENA struct arena arena = {0};
    return !is_absent(path_join(&arena, state_dir, "audit"));
}

/* One rename creates the key and the log together, so if only one exists, the other was lost. */
int store_create(const char *state_dir, const struct signing_key *key, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *dir = path_join(&arena, state_dir, "audit");
    if (!is_absent(dir))
        return 0;
    struct store_paths draft = paths_in(&arena, state_dir, "audit.new");
    discard_draft(&draft);
    if (write_draft(&draft, key, err) < 0) {
        discard_draft(&draft);
        return -1;
    }
    if (rename(draft.dir, dir) < 0)
        return error_errno(err, "cannot create %s", dir);
    return store_sync_path(state_dir, err) < 0 ? -1 : 1;
}

static int check_version(struct store *store, struct error *err)
{
    struct sql *sql = &store->sql;
    uint64_t application = 0;
    uint64_t version = 0;
    if (sql_number(sql, "PRAGMA application_id", &application, err) < 0 ||
        sql_number(sql, "PRAGMA user_version", &version, err) < 0)
        return -1;
    if (application != APPLICATION_ID || version == 0)
        return error_coded(err, ERROR_AUDIT_DAMAGED, "%s is not a sealcell audit log", sql->name);
    if (version > SCHEMA_VERSION)
        return error_coded(err, ERROR_AUDIT_UNAVAILABLE,
                           "%s has schema version %" PRIu64 ", and this release knows only %d; "
                           "use a newer sealcell",
                           sql->name, version, SCHEMA_VERSION);
    store->version = version;
    return 0;
}

int store_read_identity(struct store *store, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = sql_query(&store->sql,
                          "SELECT origin, verifier, first_size FROM keys ORDER BY first_size DESC",
                          NULL, &row, err);
    if (found < 0)
        return -1;
    if (!found || verifier_key_parse(sql_bytes(row, 1, NULL), &store->key, err) < 0)
        return error_coded(err, ERROR_AUDIT_DAMAGED, "%s is damaged: it names no valid key",
                           store->paths.database);
    store->key_first_size = sql_integer(row, 2);
    store->origin = arena_strdup(&store->arena, sql_bytes(row, 0, NULL));
    return 0;
}

/* SQLite would take an emptied file for a new database, and delete its write-ahead log. */
static int check_file(const char *path, struct error *err)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return errno == ENOENT ? error_coded(err, ERROR_AUDIT_DAMAGED, "%s is missing", path)
                               : error_errno(err, "cannot use %s", path);
    if (!S_ISREG(status.st_mode) || status.st_size < SMALLEST_DATABASE)
        return error_coded(err, ERROR_AUDIT_DAMAGED, "%s is damaged: it is not a database", path);
    return 0;
}

static int attach(struct store *store, int flags, const char *parameters, const char *script,
                  struct error *err)
{
    struct sql *sql = &store->sql;
    if (check_file(store->paths.database, err) < 0 ||
        open_database(sql, store->paths.database, flags, parameters, err) < 0)
        return -1;
    /* Only a writer that holds the lock may fold the write-ahead log into the database. */
    sqlite3_db_config(sql->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    if (sql_script(sql, script, err) < 0 || check_version(store, err) < 0)
        return -1;
    return store_read_identity(store, err);
}

int store_open_for_writing(struct store *store, const char *state_dir, struct error *err)
{
    store->paths = paths_in(&store->arena, state_dir, "audit");
    /* NORMAL still syncs around each fold of the write-ahead log. */
    if (attach(store, SQLITE_OPEN_READWRITE, "", "PRAGMA synchronous=NORMAL; BEGIN", err) < 0)
        return -1;
    if (sqlite3_db_readonly(store->sql.db, "main"))
        return error_set(err, "cannot write %s: it is read-only", store->paths.database);
    return sql_script(&store->sql, "COMMIT", err);
}

/*
 * A reader can see a commit whose writer still waits for the sync, and what it shows must outlast a
 * power cut. A file system that cannot sync is a read-only one, where nothing is unwritten.
 */
static int make_durable(struct store *store, struct error *err)
{
    uint64_t size = 0;
    struct error damage_is_for_the_caller;
    if (store_size(store, &size, &damage_is_for_the_caller) == 0 && size <= store->size_reached)
        return 0;
    AUTO_FD int wal = open(store->paths.wal, O_RDONLY | O_CLOEXEC);
    if (store_sync_wal(store, wal, err) == 0)
        return 0;
    return err->errnum == ENOENT || err->errnum == EROFS || err->errnum == EINVAL ? 0 : -1;
}

int store_open_for_reading(struct store *store, const char *state_dir, struct error *err)
{
    store->paths = paths_in(&store->arena, state_dir, "audit");
    if (is_absent(store->paths.dir))
        return error_coded(err, ERROR_NO_AUDIT_LOG,
                           "there is no audit log in %s; the first task creates it", state_dir);
    store->size_reached = store_read_size_reached(store);
    /*
     * SQLite shares its write-ahead log through two side files. Where one is absent and cannot be
     * made, no writer has the log open, and we read it alone.
     */
    const char *parameters = "";
    const char *script = "BEGIN";
    if (faccessat(AT_FDCWD, store->paths.dir, W_OK, AT_EACCESS) < 0) {
        if (is_absent(store->paths.wal)) {
            parameters = "?immutable=1";
        } else if (is_absent(path_join(&store->arena, store->paths.dir, "log.db-shm"))) {
            parameters = "?vfs=unix-none";
            script = "PRAGMA locking_mode=EXCLUSIVE; BEGIN";
        }
    }
    if (attach(store, SQLITE_OPEN_READONLY, parameters, script, err) < 0)
        return error_classify(err, ERROR_AUDIT_UNAVAILABLE);
    return make_durable(store, err);
}

void store_close(struct store *store)
{
    sql_close(&store->sql);
    arena_free(&store->arena);
}
