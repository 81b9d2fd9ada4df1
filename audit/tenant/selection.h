/* The records that go into one tenant's export, gathered in a temporary database. */
#pragma once

#include "audit/format/record.h"
#include "audit/store/store.h"

/* The caller sets `tenant`, and zeroes the rest. */
struct selection {
    const char *tenant;
    struct sql sql;
    struct record_facts facts;
    uint64_t first_live; /* of the log, when its archived part was read */
    /* Before this seq the selection has only records that outlasted the archiving. */
    uint64_t archived;
};

#define AUTO_SELECTION __attribute__((cleanup(selection_close)))
void selection_close(struct selection *selection);

/*
 * Starts with what there is of the archived part. `archives` are files, oldest first, that lead up
 * to the live part with none left out; there may be none. Each is verified.
 */
int selection_open(struct selection *selection, struct store *store, const char *state_dir,
                   string_list archives, struct error *err);
/* How many of the tenant's numbered records lie before `archived`, and how many it lacks. */
int selection_count_archived(struct selection *selection, struct store *store, uint64_t *records,
                             uint64_t *omitted, struct error *err);
/* Adds the live records before `size`. Those before `numbered_from` have to be searched for. */
int selection_add_live(struct selection *selection, struct store *store, uint64_t numbered_from,
                       uint64_t size, struct error *err);
int selection_each_line(struct selection *selection, struct store *store, line_visitor *visit,
                        void *context, struct error *err);
