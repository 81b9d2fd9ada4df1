/* `sealcell audit keygen` and `init`: a log whose key is made beforehand, and elsewhere. */
#include <errno.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "programs/sealcell/audit/audit.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/state/state_dir.h"

static json_t *describe(const struct signing_key *key)
{
    const struct verifier_key *verifier = signing_key_verifier(key);
    return json_pack("{s:o, s:o}", "key", key_to_json(verifier), "origin",
                     json_message(verifier->name));
}

static int print_key(const struct invocation *invocation, const json_t *reply)
{
    if (invocation->json)
        cli_print_json(reply);
    else
        cli_print_line(stdout, "%s", cli_field(reply, "key"));
    return EXIT_YES;
}

static int run_keygen(const struct invocation *invocation)
{
    AUTO_SIGNING_KEY struct signing_key *key = NULL;
    const char *path = path_from_here(invocation->arena, invocation->operands.items[0]);
    const char *origin = option_value(invocation, "origin");
    struct error err;
    if ((origin && origin_check(origin, &err) < 0) ||
        signing_key_create(path, origin, &key, &err) < 0 ||
        store_sync_path(path_parent(invocation->arena, path), &err) < 0) {
        if (err.errnum == EEXIST)
            error_remedy(&err, "a key is never replaced, so choose another name");
        error_classify(&err, ERROR_INVALID_USAGE);
        return cli_fail(invocation, &err);
    }
    AUTO_JSON *reply = describe(key);
    return print_key(invocation, reply);
}

/* 1 where it made the log, 0 where there was one, or -1. An existing one may be read-only. */
static int create_if_absent(const struct invocation *invocation, const struct signing_key *key,
                            struct error *err)
{
    AUTO_STORE struct store existing = {0};
    const char *state_dir = NULL;
    if (audit_open_store(invocation, &existing, err) == 0)
        return 0;
    if (err->code != ERROR_NO_AUDIT_LOG ||
        state_dir_prepare(invocation->arena, &state_dir, err) < 0)
        return -1;
    return audit_log_create(state_dir, key, err);
}

static int check_log_has_key(const struct invocation *invocation, const struct verifier_key *key,
                             struct error *err)
{
    AUTO_STORE struct store store = {0};
    AUTO_KEY_CHAIN struct key_chain chain = {0};
    if (audit_open_store(invocation, &store, err) < 0 || store_check_key(&store, err) < 0 ||
        store_keys(&store, &chain, err) < 0)
        return -1;
    if (chain.keys.count > 0 && key_chain_has(&chain, key))
        return 0;
    return error_coded(err, ERROR_WRONG_KEY,
                       "%s already holds the log %s, and the key in %s (of %s) is not one of its "
                       "keys; pass that log's key, or move the folder aside to start a new log",
                       store.paths.dir, store.origin, option_value(invocation, "key"), key->name);
}

static int read_signing_key(const char *path, struct signing_key **out, struct error *err)
{
    if (!path)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "missing --key FILE; 'sealcell audit keygen FILE' makes one");
    return signing_key_import(path, out, err) < 0 ? error_classify(err, ERROR_INVALID_USAGE) : 0;
}

static int run_init(const struct invocation *invocation)
{
    AUTO_SIGNING_KEY struct signing_key *key = NULL;
    struct error err;
    if (read_signing_key(option_value(invocation, "key"), &key, &err) < 0)
        return cli_fail(invocation, &err);
    int created = create_if_absent(invocation, key, &err);
    if (created < 0 || check_log_has_key(invocation, signing_key_verifier(key), &err) < 0) {
        int status = cli_fail(invocation, &err);
        return err.code == ERROR_WRONG_KEY ? EXIT_NO : status;
    }
    AUTO_JSON *reply = describe(key);
    json_object_set_new(reply, "created", json_boolean(created));
    return print_key(invocation, reply);
}

const struct command audit_keygen_command = {
    .name = "keygen",
    .summary = "Write the signing key of a future log, and print its public key",
    .operands = "FILE",
    .fewest_operands = 1,
    .max_operands = 1,
    .details = "It never replaces a file, and needs no state folder. Make one for each log.\n"
               "FILE gets mode 0600. With --json it prints {key, origin}.",
    .example = "sealcell audit keygen node-a.key > key.txt",
    .options =
        (const struct option_spec[]){
            {"origin", "NAME",
             "the log's name, such as example.org/node-a (default: a random one)"},
            {0},
        },
    .run = run_keygen,
};

const struct command audit_init_command = {
    .name = "init",
    .summary = "Create the log with a key from 'keygen', and print its public key",
    .details = "If there is a log already, nothing changes: it exits 0 if the log has or had this\n"
               "key, and 1 (wrong_key) if not.\n"
               "So it can run at every start. FILE may be a link or a pipe, with any mode. With\n"
               "--json it prints {key, origin, created}.",
    .example = "sealcell audit init --key node-a.key",
    .options =
        (const struct option_spec[]){
            {"key", "FILE", "the signing key, which is copied into the state folder"},
            {0},
        },
    .run = run_init,
};
