/*
 * SQLite's own check of the database's pages. It reads the whole file and needs nothing from the
 * records, so it runs beside their checks, on a thread with its own connection.
 */
#pragma once

#include "audit/verify/verify.h"
#include "base/ipc/background.h"

/* A zeroed one is closed. It must not move while it is open. */
struct page_check {
    struct store store;
    struct background background;
    bool is_running, is_sound;
};

#define AUTO_PAGE_CHECK __attribute__((cleanup(page_check_close)))
void page_check_start(struct page_check *check, const struct store *store);
int page_check_finish(struct page_check *check, struct store *store, struct verdict *verdict,
                      struct error *err);
void page_check_close(struct page_check *check);
