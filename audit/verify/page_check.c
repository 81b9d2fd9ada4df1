#include "audit/verify/page_check.h"

#include "audit/verify/chain.h"
#include "base/fs/path.h"
#include "base/text.h"

static int check_pages(struct store *store, struct verdict *verdict, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    if (sql_query(&store->sql, "PRAGMA integrity_check(1)", NULL, &row, err) < 0)
        return -1;
    if (text_equal(sql_bytes(row, 0, NULL), "ok"))
        return 0;
    return verdict_damage(verdict, DAMAGE_DATABASE, NO_RECORD, "%s is damaged: %s",
                          store->paths.database, sql_bytes(row, 0, NULL));
}

static void run(void *context)
{
    struct page_check *check = context;
    check->is_sound = check_pages(&check->store, &(struct verdict){0}, &(struct error){0}) == 0;
}

void page_check_start(struct page_check *check, const struct store *store)
{
    const char *state_dir = path_parent(&check->store.arena, store->paths.dir);
    check->is_running = sqlite3_threadsafe() &&
                        store_open_for_reading(&check->store, state_dir, &(struct error){0}) == 0 &&
                        background_start(&check->background, run, check) == 0;
}

/* If the thread could not run, or found a fault, the caller's connection gives the verdict. */
int page_check_finish(struct page_check *check, struct store *store, struct verdict *verdict,
                      struct error *err)
{
    if (check->is_running)
        background_join(&check->background);
    check->is_running = false;
    return check->is_sound ? 0 : check_pages(store, verdict, err);
}

void page_check_close(struct page_check *check)
{
    if (check->is_running) {
        sqlite3_interrupt(check->store.sql.db);
        background_join(&check->background);
    }
    check->is_running = false;
    store_close(&check->store);
}
