/* What `audit log`, `show` and `report` share: where the records come from, and the filters. */
#pragma once

#include "audit/query/filter.h"
#include "programs/sealcell/audit/audit.h"

/* Every filter but --since, which `report` also gives another meaning. */
// clang-format off
#define FILTER_OPTIONS \
    {"until", "TIME", "tasks that started before this; a date includes that day"}, \
    {"tenant", "NAME", "tasks of this tenant", true}, \
    {"policy", "NAME", "tasks under the policy of this name or digest", true}, \
    {"backend", "NAME", "tasks on this backend", true}, \
    {"outcome", "WORD", "ok, failed, weakened, unfinished, refused, a reason or a state", true}, \
    {"destination", "HOST", "tasks that reached or were refused HOST or HOST:PORT", true}, \
    {"credential", "NAME", "tasks that used or were refused this credential", true}, \
    {"label", "KEY[=VALUE]", "tasks, or commands in cells, with this label", true}, \
    {"token", "HEX", "those sent with the token whose SHA-256 starts with these 8 digits", true}, \
    {"command", "TEXT", "those whose command contains this text", true}
// clang-format on

/* `since` holds those values of --since that are times. */
int audit_read_filter(const struct invocation *invocation, string_list since, struct filter *filter,
                      struct error *err);
/* What to tell the reader about the tasks that the filter was unsure of, counted by its answer. */
string_list audit_unsure_notes(struct arena *arena, const uint64_t tasks[FILTER_ANSWER_COUNT]);

/* As store_each_line, for a log's or a tenant's export as an editor may have saved it. */
int audit_each_exported_line(int fd, line_visitor *visit, void *context, struct error *err);
/* Gives `summaries` the lines that audit_each_line would. */
int audit_read_summaries(const struct invocation *invocation, struct store *store,
                         struct summaries *summaries, struct error *err);
/* The lines of the open `store`, or of --export where it was given. */
int audit_each_line(const struct invocation *invocation, struct store *store, line_visitor *visit,
                    void *context, struct error *err);
