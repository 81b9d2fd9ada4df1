#include "runtime/workspace/history.h"

#include <stdlib.h>
#include <string.h>

#include "base/fs/fd.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "compiler/policy/limit.h"

enum {
    MAX_NUMBER_DIGITS = 9,
    MAX_DAY_DIGITS = 4
};

int history_parse_number(const char *text, const char *what, unsigned *number, struct error *err)
{
    if (!text)
        return 0;
    size_t digits = strspn(text, "0123456789");
    if (digits == 0 || digits > MAX_NUMBER_DIGITS || text[digits])
        return error_coded(err, ERROR_INVALID_USAGE, "'%.40s' is not %s", text, what);
    *number = (unsigned)strtoul(text, NULL, 10);
    return 0;
}

uint64_t history_parse_time(const char *text)
{
    uint64_t milliseconds = 0;
    size_t digits = strspn(text, "0123456789");
    if (digits <= MAX_DAY_DIGITS && text_equal(text + digits, "d"))
        return strtoull(text, NULL, 10) * 24 * 60 * 60 * 1000;
    return limit_parse(LIMIT_WALL, text, &milliseconds, &(struct error){0}) < 0 ? 0 : milliseconds;
}

json_t *history_list(const struct workspace_store *store, struct error *err)
{
    AUTO_JSON *list = json_pack("{s:s, s:n, s:[]}", "name", store->name, "seed", "checkpoints");
    number_list numbers = {0};
    if (workspace_store_list_checkpoints(store, &numbers, err) < 0)
        return NULL;
    LIST_EACH (number, numbers) {
        json_t *record = workspace_store_read_record(store, *number, err);
        if (!record && err->code == ERROR_NO_CHECKPOINT) /* made or pruned meanwhile */
            continue;
        if (!record)
            return NULL;
        if (*number == 0)
            json_object_set_new(list, "seed", record);
        else
            json_array_append_new(json_object_get(list, "checkpoints"), record);
    }
    return json_incref(list);
}

uint64_t history_measure(const struct workspace_store *store)
{
    number_list dirs = {0};
    struct tree_size size = {0};
    workspace_store_list_dirs(store, &dirs, &(struct error){0});
    LIST_EACH (number, dirs) {
        AUTO_FD int dir =
            fd_open_dir(store->checkpoints.fd, arena_printf(store->arena, "%u", *number));
        tree_measure(dir, UINT64_MAX, &size);
    }
    return size.bytes;
}
