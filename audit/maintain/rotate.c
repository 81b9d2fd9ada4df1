#include "audit/maintain/rotate.h"

#include "audit/store/store.h"

static int rotate(void *context, struct log_turn *turn, struct error *err)
{
    struct rotated *out = context;
    struct store *store = turn->store;
    AUTO_BUFFER struct buffer text = {0};
    uint64_t keys = 0;
    if (sql_number(&store->sql, "SELECT count(*) FROM keys", &keys, err) < 0)
        return -1;
    if (keys > MAX_ROTATIONS)
        return error_set(err, "the log has reached the cap of %d key rotations", MAX_ROTATIONS);
    if (store_create_next_key(store, &turn->next_key, err) < 0)
        return -1;
    *out = (struct rotated){*signing_key_verifier(turn->key), *signing_key_verifier(turn->next_key),
                            turn->seq};
    turn->record = rotation_record(store->origin, turn->seq, turn->prev, turn->key, turn->next_key);
    verifier_key_format(&out->new_key, &text);
    return sql_run(
        &store->sql, "INSERT INTO keys VALUES(?, ?, ?)",
        SQL_VALUES(SQL_INTEGER(turn->seq + 1), SQL_TEXT(store->origin), SQL_TEXT(text.data)), err);
}

int audit_rotate(struct audit_log *log, struct rotated *out, struct error *err)
{
    return audit_log_change(log, rotate, out, err);
}
