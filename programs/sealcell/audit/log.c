/* `sealcell audit log`: the tasks and events that match, as a table, JSON, JSON Lines or CSV. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "programs/sealcell/audit/query.h"
#include "programs/sealcell/audit/timeline/events.h"
#include "programs/sealcell/audit/timeline/timeline.h"
#include "programs/sealcell/cli/output.h"

#define ROW_FORMAT "%-20s  %-18s  %-10s  %-9s  %-10s  %-11s  %s"
#define CSV_HEADER                                                                                 \
    "started,task,tenant,policy,policy_sha256,weakened,backend,reason,exit_code,signal,state,"     \
    "reached,refused,command,first,last,caller,labels,matches\r\n"
#define EVENTS_CSV_HEADER "time,record,type,tenant,description\r\n"

enum {
    MAX_EVENTS_BESIDE_TASKS = 1000,
    WIDEST_COMMAND = 80,
    SECONDS_LENGTH = sizeof "0000-00-00T00:00:00" - 1
};

struct listing {
    struct filter filter;
    void (*print)(struct listing *listing, const struct summary *summary);
    struct json_stream stream;
    bool only_events;
    json_t *newest_events; /* for --json, which prints them after the tasks */
    uint64_t rows, events, answers[FILTER_ANSWER_COUNT];
};

static void head_table(const struct listing *listing)
{
    if (listing->rows == 0 && listing->events == 0)
        cli_print_line(stdout, ROW_FORMAT, "STARTED", "TASK", "POLICY", "BACKEND", "OUTCOME",
                       "STATE", "COMMAND");
}

/* One who asks who did something is told, under the task's row. */
static void print_actions(struct arena *arena, const struct summary *summary)
{
    const json_t *matches = json_object_get(summary->fields, "matches");
    string_list texts = timeline_actions(arena, summary, matches);
    if (!matches)
        cli_print_line(stdout, "    %s", timeline_who(arena, summary, summary->fields));
    LIST_EACH (text, texts)
        cli_print_line(stdout, "    %s", *text);
}

static void print_table_row(struct listing *listing, const struct summary *summary)
{
    AUTO_ARENA struct arena arena = {0};
    const json_t *fields = summary->fields;
    const char *command = timeline_command(&arena, summary);
    bool is_search = filter_asks_about_actions(&listing->filter);
    head_table(listing);
    cli_print_line(
        stdout, ROW_FORMAT,
        arena_printf(&arena, "%.*sZ", SECONDS_LENGTH, cli_field(fields, "time")),
        timeline_task_name(&arena, summary), cli_field(json_object_get(fields, "policy"), "name"),
        cli_field(fields, "backend"), timeline_outcome(&arena, summary), cli_field(fields, "state"),
        is_search ? command : timeline_shorten(&arena, command, WIDEST_COMMAND));
    if (is_search)
        print_actions(&arena, summary);
}

static void print_json_item(struct listing *listing, const struct summary *summary)
{
    json_stream_add(&listing->stream, summary->fields);
}

static void print_json_line(struct listing *listing, const struct summary *summary)
{
    (void)listing;
    AUTO_JSON *line = json_copy(summary->fields);
    json_object_set(line, "reached", summary->reached);
    json_object_set(line, "refused", summary->refused);
    cli_print_json(line);
}

/*
 * A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. Where its
 * separator is the semicolon, a cell also starts after each of those.
 */
static void append_cell(struct buffer *row, const char *text)
{
    AUTO_BUFFER struct buffer printable = {0};
    text_append_printable(&printable, text, strlen(text));
    text = buffer_text(&printable);
    const char *quote = strpbrk(text, "\",;") ? "\"" : "";
    buffer_puts(row, quote);
    for (const char *at = text; *at; at++) {
        bool may_start_cell = at == text || at[-1] == ';';
        if (may_start_cell && strspn(at + strspn(at, " \""), "=+-@") > 0)
            buffer_putc(row, '\'');
        if (*at == '"')
            buffer_putc(row, '"');
        buffer_putc(row, *at);
    }
    buffer_printf(row, "%s,", quote);
}

static void append_members(struct buffer *row, const json_t *object, const char *const *keys)
{
    for (; *keys; keys++) {
        AUTO_BUFFER struct buffer text = {0};
        const json_t *value = json_object_get(object, *keys);
        if (value && !json_is_null(value))
            cli_append_value(&text, value);
        append_cell(row, buffer_text(&text));
    }
}

#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void append_who(struct buffer *row, struct arena *arena, const struct summary *summary)
{
    const json_t *caller = json_object_get(summary->fields, "caller");
    AUTO_BUFFER struct buffer matches = {0};
    string_list texts =
        timeline_actions(arena, summary, json_object_get(summary->fields, "matches"));
    LIST_EACH (text, texts)
        buffer_printf(&matches, "%s%s", matches.length > 0 ? " | " : "", *text);
    append_cell(row, caller ? event_describe_caller(arena, caller) : "");
    append_cell(row, timeline_labels(arena, json_object_get(summary->fields, "labels")));
    append_cell(row, buffer_text(&matches));
}

static void print_csv_row(struct listing *listing, const struct summary *summary)
{
    (void)listing;
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer row = {0};
    const json_t *fields = summary->fields;
    const json_t *policy = json_object_get(fields, "policy");
    append_members(&row, fields, KEYS("time", "task", "tenant"));
    append_members(&row, policy, KEYS("name", "sha256"));
    append_cell(&row, timeline_join(&arena, json_object_get(policy, "weakened"), "rule", ", "));
    append_members(&row, fields, KEYS("backend", "reason", "exit_code", "signal", "state"));
    append_cell(&row, timeline_join(&arena, summary->reached, "name", ", "));
    append_cell(&row, timeline_join(&arena, summary->refused, "name", ", "));
    append_cell(&row, timeline_command(&arena, summary));
    append_members(&row, fields, KEYS("first", "last"));
    append_who(&row, &arena, summary);
    buffer_set_length(&row, row.length - 1);
    printf("%s\r\n", row.data);
}

static void print_event_row(const struct listing *listing, json_t *record)
{
    AUTO_ARENA struct arena arena = {0};
    const char *tenant = filter_event_tenant(record);
    if (!listing->only_events)
        head_table(listing);
    cli_print_line(stdout, "%.*sZ  * %s%s: %s", SECONDS_LENGTH, cli_field(record, "time"),
                   cli_field(record, "type"), tenant ? arena_printf(&arena, " (%s)", tenant) : "",
                   event_describe(&arena, record));
}

static void print_event_csv(json_t *record)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer row = {0};
    const char *tenant = filter_event_tenant(record);
    append_members(&row, record, KEYS("time", "seq", "type"));
    append_cell(&row, tenant ? tenant : "");
    append_cell(&row, event_describe(&arena, record));
    buffer_set_length(&row, row.length - 1);
    printf("%s\r\n", row.data);
}

/* Every line of JSON Lines and CSV has one shape, so they hold either tasks or events. */
static void list_event(void *context, json_t *record)
{
    struct listing *listing = context;
    if (!filter_admits_event(&listing->filter, record))
        return;
    if (listing->print == print_table_row) {
        print_event_row(listing, record);
    } else if (!listing->only_events) {
        json_array_append(listing->newest_events, record);
        if (json_array_size(listing->newest_events) > MAX_EVENTS_BESIDE_TASKS)
            json_array_remove(listing->newest_events, 0);
    } else if (listing->print == print_json_item) {
        json_stream_add(&listing->stream, record);
    } else if (listing->print == print_json_line) {
        cli_print_json(record);
    } else {
        print_event_csv(record);
    }
    listing->events++;
}

static int end_json(struct listing *listing, uint64_t absent, const struct error *err)
{
    AUTO_JSON *more = listing->stream.more = json_object();
    size_t shown = json_array_size(listing->newest_events);
    if (shown > 0)
        json_object_set(more, "events", listing->newest_events);
    if (shown > 0 && listing->events > shown)
        json_object_set_new(more, "earlier_events",
                            json_integer((json_int_t)(listing->events - shown)));
    uint64_t unsure = 0;
    for (size_t answer = FILTER_YES + 1; answer < FILTER_ANSWER_COUNT; answer++)
        unsure += listing->answers[answer];
    if (unsure > 0)
        json_object_set_new(more, "unsure_tasks", json_integer((json_int_t)unsure));
    if (absent > 0)
        json_object_set_new(more, "absent_records", json_integer((json_int_t)absent));
    return json_stream_end(&listing->stream, err);
}

static int choose_format(const struct invocation *invocation, struct listing *listing,
                         struct error *err)
{
    const char *format = option_value(invocation, "format");
    if (invocation->json && format)
        return error_coded(err, ERROR_INVALID_USAGE, "give --json or --format, not both");
    if (invocation->json)
        listing->print = print_json_item;
    else if (!format || text_equal(format, "table"))
        listing->print = print_table_row;
    else if (text_equal(format, "jsonl"))
        listing->print = print_json_line;
    else if (text_equal(format, "csv"))
        listing->print = print_csv_row;
    else
        return error_coded(err, ERROR_INVALID_USAGE, "unknown format '%s'; use table, jsonl or csv",
                           format);
    return 0;
}

static void list_task(void *context, const struct summary *summary)
{
    struct listing *listing = context;
    if (listing->only_events)
        return;
    enum filter_answer answer = filter_judge(&listing->filter, summary);
    listing->answers[answer]++;
    if (answer != FILTER_YES)
        return;
    AUTO_JSON *matches = filter_matching_actions(&listing->filter, summary);
    if (json_array_size(matches) > 0)
        json_object_set(summary->fields, "matches", matches);
    listing->print(listing, summary);
    listing->rows++;
}

static int run_log(const struct invocation *invocation)
{
    AUTO_STORE struct store store = {0};
    AUTO_JSON *newest_events = json_array();
    bool only_events = option_values(invocation, "events").count > 0;
    struct listing listing = {.stream = {.name = only_events ? "events" : "tasks"},
                              .only_events = only_events,
                              .newest_events = newest_events};
    AUTO_SUMMARIES struct summaries summaries = {list_task, &listing, list_event};
    struct error err;
    if (choose_format(invocation, &listing, &err) < 0 ||
        audit_read_filter(invocation, option_values(invocation, "since"), &listing.filter, &err) <
            0)
        return cli_fail(invocation, &err);
    int result =
        option_value(invocation, "export") ? 1 : audit_open_store_if_any(invocation, &store, &err);
    if (result < 0)
        return cli_fail(invocation, &err);
    if (listing.print == print_csv_row)
        fputs(only_events ? EVENTS_CSV_HEADER : CSV_HEADER, stdout);
    if (result > 0)
        result = audit_read_summaries(invocation, &store, &summaries, &err);
    if (result == 0)
        summaries_finish(&summaries);
    string_list notes = audit_unsure_notes(invocation->arena, listing.answers);
    LIST_EACH (note, notes)
        cli_print_line(stderr, "sealcell: %s", *note);
    if (summaries.absent > 0 && !invocation->json)
        cli_print_line(stderr,
                       "sealcell: not searched: %s archived or missing; --export reads an archive",
                       timeline_counted(invocation->arena, summaries.absent, "record"));
    if (invocation->json)
        return end_json(&listing, summaries.absent, result < 0 ? &err : NULL);
    if (result < 0)
        return cli_fail(invocation, &err);
    if (listing.rows == 0 && !only_events && listing.filter.terms.count > 0 &&
        listing.print == print_table_row)
        cli_print_line(stderr, "sealcell: no task matches%s",
                       summaries.absent > 0 ? " among the rest" : "");
    return EXIT_YES;
}

const struct command audit_log_command = {
    .name = "log",
    .summary = "List the tasks and events in the log, one a line",
    .details = "Tasks come in the order that they ended, and unfinished ones last. A TIME is RFC\n"
               "3339, a date in UTC, or an age such as 24h. A repeated filter matches any of its\n"
               "values, but labels with different keys must all match. In a cell, --label,\n"
               "--token and --command must hold for one command or change, and those are listed.\n"
               "This checks no signature: 'sealcell audit verify' does.\n"
               "--command is case-sensitive, and --policy takes 8 or more digits of a digest. A\n"
               "JSON listing that meets damage ends with an 'error' member, and exits 2.\n"
               "An age is in s, m, h, d or w. --destination takes a name or an address that was\n"
               "connected to, and a refused lookup matches any port. The table cuts commands at\n"
               "80 bytes. CSV is RFC 4180 in UTF-8, with a header. In JSON, 'matches' has the\n"
               "records by which a cell matched.",
    .example = "sealcell audit log --since 7d --outcome failed --format csv",
    .options =
        (const struct option_spec[]){
            {"since", "TIME", "tasks that started at this time or later"},
            FILTER_OPTIONS,
            {"events", NULL,
             "list only events: reloads, refusals, removals, erasures and the like"},
            {"format", "FORMAT", "table (the default), jsonl or csv"},
            {"export", "FILE", "read this export ('-' for stdin) instead of the local log"},
            {0},
        },
    .run = run_log,
};
