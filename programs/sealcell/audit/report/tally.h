/* Counts by key, in bounded memory, for the report's tables. */
#pragma once

#include "base/json.h"
#include "base/memory.h"

enum {
    MAX_TALLY_ROWS = 20000,
    TALLY_COUNTS = 4,
    MAX_TALLY_NAMES = 4,
    DATE_LENGTH = sizeof "0000-00-00" - 1
};

struct tally_row {
    const char *name, *detail; /* together, the key; `detail` may be empty */
    size_t place;              /* in the order first seen */
    uint64_t counts[TALLY_COUNTS];
    uint64_t rank;   /* for tally_sort */
    uint64_t serial; /* of the last task that it counted */
    char first[DATE_LENGTH + 1], last[DATE_LENGTH + 1];
    string_list names; /* a few that go with it, such as its tenants */
    bool has_more_names;
    json_t *examples; /* the row's own; may be NULL */
};

/* A zeroed one is empty. */
struct tally {
    struct arena arena;
    json_t *places; /* by key */
    LIST(struct tally_row *) rows;
    bool is_full; /* a key was turned away */
};

void tally_free(struct tally *tally);
/* Finds or adds the row; NULL where there is no room. */
struct tally_row *tally_row(struct tally *tally, const char *name, const char *detail);
/* Adds to counts[0] unless the row's last task had this `serial`, and widens the row's dates. */
void tally_count_task(struct tally_row *row, uint64_t serial, const char *time);
void tally_add_name(struct tally *tally, struct tally_row *row, const char *name);
/* By that count, the highest first, and then the newest. No row may be looked up afterwards. */
void tally_sort(struct tally *tally, size_t ranking_count);

const char *tally_dates(struct arena *arena, const struct tally_row *row);
const char *tally_names(struct arena *arena, const struct tally_row *row);
