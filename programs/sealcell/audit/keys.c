/* `sealcell audit key` and `rotate`. */
#include <inttypes.h>

#include "audit/maintain/rotate.h"
#include "programs/sealcell/audit/audit.h"
#include "programs/sealcell/audit/ship.h"
#include "programs/sealcell/cli/output.h"

static json_t *list_keys(const struct key_chain *chain)
{
    json_t *keys = json_array();
    LIST_EACH (link, chain->keys) {
        bool is_current = link == &chain->keys.items[chain->keys.count - 1];
        json_array_append_new(
            keys,
            json_pack("{s:o, s:I, s:o}", "key", key_to_json(&link->key), "first_size",
                      (json_int_t)link->first_size, "last_size",
                      is_current ? json_null() : json_integer((json_int_t)link[1].first_size - 1)));
    }
    return keys;
}

static void print_keys(const json_t *keys)
{
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        AUTO_BUFFER struct buffer sizes = {0};
        buffer_printf(&sizes, "%" PRId64, json_get_integer(key, "first_size"));
        if (i + 1 < json_array_size(keys))
            buffer_printf(&sizes, " to %" PRId64, json_get_integer(key, "last_size"));
        else
            buffer_puts(&sizes, " and up");
        cli_print_line(stdout, "%s  signs sizes %s", cli_field(key, "key"), sizes.data);
    }
}

static int run_key(const struct invocation *invocation)
{
    AUTO_STORE struct store store = {0};
    AUTO_KEY_CHAIN struct key_chain chain = {0};
    struct error err;
    bool all = option_value(invocation, "all");
    if (audit_open_store(invocation, &store, &err) < 0 || store_check_key(&store, &err) < 0 ||
        (all && store_keys(&store, &chain, &err) < 0))
        return cli_fail(invocation, &err);
    AUTO_JSON *reply = json_pack("{s:o, s:o}", "key", key_to_json(&store.key), "origin",
                                 json_message(store.origin));
    if (all)
        json_object_set_new(reply, "keys", list_keys(&chain));
    if (invocation->json)
        cli_print_json(reply);
    else if (all)
        print_keys(json_object_get(reply, "keys"));
    else
        cli_print_line(stdout, "%s", cli_field(reply, "key"));
    return EXIT_YES;
}

static int run_rotate(const struct invocation *invocation)
{
    struct audit_log *log = NULL;
    struct rotated rotated;
    struct error err;
    bool is_rotated =
        audit_open_log(invocation, &log, &err) == 0 && audit_rotate(log, &rotated, &err) == 0;
    audit_log_close(log);
    if (!is_rotated)
        return cli_fail(invocation, &err);
    audit_ship_in_background(invocation->arena);
    AUTO_JSON *reply = json_pack("{s:o, s:o, s:I}", "key", key_to_json(&rotated.new_key), "old_key",
                                 key_to_json(&rotated.old_key), "record", (json_int_t)rotated.seq);
    if (invocation->json) {
        cli_print_json(reply);
        return EXIT_YES;
    }
    cli_print_line(stderr,
                   "Record %" PRIu64 " hands the log to a new key, and the old secret is erased. "
                   "Back up the audit folder again.",
                   rotated.seq);
    cli_print_line(stdout, "%s", cli_field(reply, "key"));
    return EXIT_YES;
}

const struct command audit_key_command = {
    .name = "key",
    .summary = "Print the public key that verifies this log",
    .details = "With --json it prints {key, origin}; --all adds 'keys', each {key, first_size,\n"
               "last_size}.",
    .example = "sealcell audit key > key.txt",
    .options =
        (const struct option_spec[]){
            {"all", NULL, "list every key that the log has had, with the sizes that it signs"},
            {0},
        },
    .run = run_key,
};

const struct command audit_rotate_command = {
    .name = "rotate",
    .summary = "Hand the log to a new key, and erase the old secret",
    .details = "Prints the new public key. Earlier ones still verify the whole log, and running\n"
               "tasks go on.\n"
               "If it is interrupted, either the old key stays in use or the next task finishes\n"
               "the rotation. With --json it prints {key, old_key, record}.",
    .example = "sealcell audit rotate > key.txt",
    .run = run_rotate,
};
