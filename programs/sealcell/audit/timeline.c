#include "programs/sealcell/audit/timeline.h"

#include <inttypes.h>

#include "audit/format/record.h"
#include "base/text.h"
#include "programs/sealcell/audit/events.h"
#include "programs/sealcell/cli/output.h"

struct timeline {
    struct arena *arena;
    fact_list facts;
    const char *label; /* the latest */
};

static void tell(struct timeline *timeline, const char *label, const char *text)
{
    LIST_PUSH(timeline->arena, timeline->facts,
              {text_equal(label, timeline->label) ? "" : label, text});
    timeline->label = label;
}

const char *timeline_value(struct arena *arena, const json_t *value)
{
    AUTO_BUFFER struct buffer text = {0};
    if (!value)
        return "-";
    cli_append_value(&text, value);
    return arena_strdup(arena, buffer_text(&text));
}

static const char *member_text(const struct timeline *timeline, const json_t *object,
                               const char *key)
{
    return timeline_value(timeline->arena, json_object_get(object, key));
}

const char *timeline_join(struct arena *arena, const json_t *list, const char *key,
                          const char *separator)
{
    AUTO_BUFFER struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        buffer_printf(&text, "%s%s", i > 0 ? separator : "",
                      timeline_value(arena, json_object_get(json_array_get(list, i), key)));
    return arena_strdup(arena, buffer_text(&text));
}

static const char *describe_cell(struct arena *arena, const struct summary *summary)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(summary->records); i++) {
        const json_t *record = json_array_get(summary->records, i);
        const char *type = json_get_string(record, "type");
        const char *message = json_get_string(record, "message");
        count += text_equal(type, "exec");
        count -= count > 0 && text_equal(type, "exec_end") && message &&
                 text_starts_with(message, "the command never began");
    }
    return arena_printf(arena, "(a cell: %zu command%s)", count, count == 1 ? "" : "s");
}

const char *timeline_command(struct arena *arena, const struct summary *summary)
{
    AUTO_BUFFER struct buffer text = {0};
    if (json_object_get(summary->fields, "cell"))
        return describe_cell(arena, summary);
    cli_append_command(&text, json_object_get(summary->fields, "command"));
    if (json_object_get(summary->fields, "command_digest"))
        buffer_puts(&text, "(kept as a digest)");
    return arena_strdup(arena, buffer_text(&text));
}

const char *timeline_outcome(struct arena *arena, const struct summary *summary)
{
    const json_t *fields = summary->fields;
    const char *reason = cli_field(fields, "reason");
    if (summary_command_was_unusable(summary))
        return "not run";
    /* A cell has no exit status of its own, whatever its commands did. */
    if (text_equal(reason, "exited") && json_object_get(fields, "cell"))
        return "closed";
    if (text_equal(reason, "exited"))
        return arena_printf(arena, "exit %s",
                            timeline_value(arena, json_object_get(fields, "exit_code")));
    if (text_equal(reason, "signaled"))
        return arena_printf(arena, "signal %" PRId64, json_get_integer(fields, "signal"));
    return reason;
}

const char *timeline_counted(struct arena *arena, uint64_t count, const char *noun)
{
    return arena_printf(arena, "%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
}

const char *timeline_task_name(struct arena *arena, const struct summary *summary)
{
    const char *task = cli_field(summary->fields, "task");
    const char *tenant = cli_field(summary->fields, "tenant");
    return text_equal(tenant, "default") ? task : arena_printf(arena, "%s (%s)", task, tenant);
}

const char *timeline_heading(const json_t *record)
{
    return cli_field(record, record_is_transition(record) ? "state" : "type");
}

static bool is_nothing(const json_t *value)
{
    return json_is_null(value) || (json_is_array(value) && json_array_size(value) == 0);
}

static bool has_members(const json_t *value)
{
    return json_is_object(value) &&
           !(json_object_size(value) == 1 && json_object_get(value, "base64"));
}

static bool is_list_of_objects(const json_t *value)
{
    return has_members(json_array_get(value, 0));
}

static void append_outcome(const struct timeline *timeline, const json_t *reply,
                           struct buffer *text)
{
    const json_t *status = json_object_get(reply, "status");
    if (!status) {
        buffer_puts(text, "still open");
        return;
    }
    buffer_printf(text, "%s, %s bytes out, %s in",
                  json_is_null(status) ? "no reply" : member_text(timeline, reply, "status"),
                  member_text(timeline, reply, "bytes_sent"),
                  member_text(timeline, reply, "bytes_received"));
    if (json_is_true(json_object_get(reply, "altered")))
        buffer_puts(text, ", ALTERED");
    if (json_object_get(reply, "reason"))
        buffer_printf(text, ", %s", member_text(timeline, reply, "reason"));
}

/* Also for the reply to a request that an earlier record has. */
static const char *describe_request(const struct timeline *timeline, const json_t *request)
{
    AUTO_BUFFER struct buffer text = {0};
    const json_t *credentials = json_object_get(request, "credentials");
    buffer_printf(&text, "#%s ", member_text(timeline, request, "number"));
    if (json_object_get(request, "method"))
        buffer_printf(&text, "%s %s %s%s%s ", member_text(timeline, request, "time"),
                      member_text(timeline, request, "method"),
                      member_text(timeline, request, "host"),
                      member_text(timeline, request, "path"),
                      json_object_get(request, "truncated") ? "..." : "");
    buffer_putc(&text, '(');
    append_outcome(timeline, request, &text);
    for (size_t i = 0; i < json_array_size(credentials); i++)
        buffer_printf(&text, "; credential %s",
                      timeline_value(timeline->arena, json_array_get(credentials, i)));
    if (json_object_get(request, "exec"))
        buffer_printf(&text, "; exec %s", member_text(timeline, request, "exec"));
    return arena_printf(timeline->arena, "%s)", text.data);
}

/* NULL unless the object is of a kind that reads better as a phrase, and has nothing more. */
static const char *phrase(const struct timeline *timeline, const char *label, const json_t *item)
{
    if (text_equal(label, "requests") || text_equal(label, "replies"))
        return describe_request(timeline, item);
    if (text_equal(label, "enforcement") && json_object_size(item) == 2)
        return arena_printf(timeline->arena, "%s: %s", member_text(timeline, item, "rule"),
                            member_text(timeline, item, "mechanism"));
    if (text_equal(label, "checks") && json_object_size(item) == 4)
        return arena_printf(
            timeline->arena, "%s: %s, %s (%s)", member_text(timeline, item, "found"),
            member_text(timeline, item, "part"), member_text(timeline, item, "resource"),
            member_text(timeline, item, "method"));
    return NULL;
}

static void tell_labels(struct timeline *timeline, const char *heading, json_t *labels)
{
    const char *key;
    const json_t *value;
    json_object_foreach (labels, key, value) {
        AUTO_JSON *name = json_string(key);
        tell(timeline, heading,
             arena_printf(timeline->arena, "%s=%s", timeline_value(timeline->arena, name),
                          timeline_value(timeline->arena, value)));
    }
}

/* Tells "a=1  b=2", and then each list of objects that it holds, a fact for each. */
static void tell_object(struct timeline *timeline, const char *label, json_t *object);

static void tell_value(struct timeline *timeline, const char *label, json_t *value)
{
    if (is_nothing(value))
        return;
    if (text_equal(label, "command") && json_is_array(value)) {
        AUTO_BUFFER struct buffer line = {0};
        cli_append_command(&line, value);
        tell(timeline, label, arena_strdup(timeline->arena, buffer_text(&line)));
    } else if (text_equal(label, "labels") && json_is_object(value)) {
        tell_labels(timeline, label, value);
    } else if (is_list_of_objects(value)) {
        for (size_t i = 0; i < json_array_size(value); i++)
            tell_value(timeline, label, json_array_get(value, i));
    } else if (has_members(value)) {
        tell_object(timeline, label, value);
    } else {
        tell(timeline, label, timeline_value(timeline->arena, value));
    }
}

static void tell_object(struct timeline *timeline, const char *label, json_t *object)
{
    AUTO_BUFFER struct buffer line = {0};
    const char *key = NULL;
    json_t *member = NULL;
    const char *known = phrase(timeline, label, object);
    json_object_foreach (object, key, member) {
        if (is_list_of_objects(member) || is_nothing(member))
            continue;
        buffer_printf(&line, "%s%s=", line.length > 0 ? "  " : "", key);
        cli_append_value(&line, member);
    }
    if (line.length > 0)
        tell(timeline, label, known ? known : arena_strdup(timeline->arena, line.data));
    json_object_foreach (object, key, member) {
        if (is_list_of_objects(member))
            tell_value(timeline, key, member);
    }
}

static bool is_in_heading(const json_t *record, const char *key)
{
    static const char *const common[] = {"v",    "seq",  "prev",   "time",
                                         "type", "task", "tenant", "task_seq"};
    for (size_t i = 0; i < COUNT_OF(common); i++)
        if (text_equal(key, common[i]))
            return true;
    return record_is_transition(record) && text_equal(key, "state");
}

static fact_list tell_members(struct arena *arena, json_t *object, bool is_record)
{
    struct timeline timeline = {arena};
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach (object, key, member) {
        if (!is_record || !is_in_heading(object, key))
            tell_value(&timeline, key, member);
    }
    return timeline.facts;
}

fact_list timeline_record(struct arena *arena, json_t *record)
{
    return tell_members(arena, record, true);
}

fact_list timeline_members(struct arena *arena, json_t *object)
{
    return tell_members(arena, object, false);
}

static void tell_policy(struct timeline *timeline, const struct summary *summary)
{
    const json_t *policy = json_object_get(summary->fields, "policy");
    const json_t *weakened = json_object_get(policy, "weakened");
    tell(timeline, "Policy",
         arena_printf(timeline->arena, "%s (%.12s), on the %s backend", cli_field(policy, "name"),
                      cli_field(policy, "sha256"), cli_field(summary->fields, "backend")));
    if (json_is_true(json_object_get(summary->fields, "learning")))
        tell(timeline, "Policy", "a learning run: it could also reach any public host");
    for (size_t i = 0; i < json_array_size(weakened); i++) {
        const json_t *slip = json_array_get(weakened, i);
        tell(timeline, "Weakened",
             arena_printf(timeline->arena, "%s: %s", member_text(timeline, slip, "rule"),
                          member_text(timeline, slip, "reason")));
    }
}

static const char *describe_decision(const struct timeline *timeline, const json_t *decision,
                                     bool allowed)
{
    AUTO_BUFFER struct buffer text = {0};
    int64_t count = json_get_integer(decision, "count");
    int64_t failures = json_get_integer(decision, "failures");
    buffer_printf(&text, "%s (%s, %" PRId64 " time%s", member_text(timeline, decision, "name"),
                  member_text(timeline, decision, "kind"), count, count == 1 ? "" : "s");
    if (allowed)
        buffer_printf(&text, ", %" PRId64 " bytes out, %" PRId64 " in",
                      json_get_integer(decision, "bytes_sent"),
                      json_get_integer(decision, "bytes_received"));
    else
        buffer_printf(&text, ", %s", member_text(timeline, decision, "reason"));
    if (failures > 0)
        buffer_printf(&text, ", %" PRId64 " failed", failures);
    return arena_printf(timeline->arena, "%s)", text.data);
}

/* Returns whether it had any. Only a supervisor that lived to the end knew their counts. */
static bool tell_ports(struct timeline *timeline, const struct summary *summary)
{
    const json_t *ports = NULL;
    for (size_t i = 0; !ports && i < json_array_size(summary->records); i++)
        ports = json_object_get(json_array_get(summary->records, i), "published");
    for (size_t i = 0; i < json_array_size(ports); i++) {
        const json_t *port = json_array_get(ports, i);
        AUTO_BUFFER struct buffer text = {0};
        int64_t count = json_get_integer(port, "connections");
        buffer_printf(&text, "port %" PRId64, json_get_integer(port, "port"));
        if (json_object_get(port, "host_port"))
            buffer_printf(&text, ", at the host's %" PRId64, json_get_integer(port, "host_port"));
        else
            buffer_puts(&text, ", through the service");
        if (json_object_get(port, "connections"))
            buffer_printf(&text,
                          " (%" PRId64 " connection%s, %" PRId64 " bytes out, %" PRId64 " in)",
                          count, count == 1 ? "" : "s", json_get_integer(port, "bytes_sent"),
                          json_get_integer(port, "bytes_received"));
        tell(timeline, "Published", arena_strdup(timeline->arena, text.data));
    }
    return json_array_size(ports) > 0;
}

static void tell_traffic(struct timeline *timeline, const struct summary *summary)
{
    const char *mode = json_get_string(json_array_get(summary->records, 0), "network_mode");
    bool had_ports = tell_ports(timeline, summary);
    for (size_t i = 0; i < json_array_size(summary->reached); i++)
        tell(timeline, "Reached",
             describe_decision(timeline, json_array_get(summary->reached, i), true));
    if (summary->traffic_is_partial && !text_equal(mode, "none"))
        tell(timeline, "Reached", "perhaps more: the proxy's evidence is not whole");
    else if (!summary->has_traffic_record && summary->places)
        tell(timeline, "Reached", "perhaps more: its end is not recorded yet");
    else if (!summary->has_traffic_record && !text_equal(mode, "none"))
        tell(timeline, "Reached", "not recorded");
    else if (json_array_size(summary->reached) == 0)
        tell(timeline, "Reached",
             text_equal(mode, "none") && !had_ports ? "nothing: it had no network" : "nothing");
    for (size_t i = 0; i < json_array_size(summary->refused); i++)
        tell(timeline, "Refused",
             describe_decision(timeline, json_array_get(summary->refused, i), false));
}

static void tell_requests(struct timeline *timeline, const struct summary *summary)
{
    struct arena *arena = timeline->arena;
    struct request_totals totals = summary_requests(summary);
    const json_t *end = summary_record(summary, STATE_DESTROYING);
    const json_t *failures = json_object_get(end, "refresh_failures");
    if (totals.listed > 0)
        tell(timeline, "Requests",
             arena_printf(arena, "%" PRIu64 " with a credential or under a method rule",
                          totals.listed + totals.unlisted));
    if (totals.unlisted > 0)
        tell(timeline, "Requests",
             arena_printf(arena, "%" PRIu64 " of them passed the cap, and are only counted",
                          totals.unlisted));
    if (totals.altered > 0)
        tell(timeline, "Altered",
             arena_printf(arena, "a secret was masked in %" PRIu64 " repl%s", totals.altered,
                          totals.altered == 1 ? "y" : "ies"));
    for (size_t i = 0; i < json_array_size(failures); i++)
        tell(timeline, "Refresh failed",
             arena_printf(arena, "credential %s: %s",
                          member_text(timeline, json_array_get(failures, i), "credential"),
                          member_text(timeline, json_array_get(failures, i), "error")));
}

static const char *gap_in_proof(const json_t *record)
{
    AUTO_BUFFER struct buffer line = {0};
    AUTO_RECORD_FACTS struct record_facts facts = {0};
    struct error unreadable;
    json_append_canonical(&line, record);
    return record_read(line.data, line.length, &facts, &unreadable) < 0 ? "checks"
                                                                        : facts.gap_in_proof;
}

static const char *describe_cleanup(struct arena *arena, const struct summary *summary)
{
    for (size_t i = 0; i < json_array_size(summary->records); i++) {
        const json_t *record = json_array_get(summary->records, i);
        if (record_state(record) != STATE_DESTROYED)
            continue;
        const char *gap = gap_in_proof(record);
        size_t checks =
            json_array_size(json_object_get(json_object_get(record, "cleanup"), "checks"));
        if (gap)
            return arena_printf(arena, "NOT PROVED: cleanup.%s falls short", gap);
        return arena_printf(arena, "yes, at %s; %zu check%s found everything gone",
                            cli_field(record, "time"), checks, checks == 1 ? "" : "s");
    }
    return arena_printf(arena, "NO: its last state is %s", cli_field(summary->fields, "state"));
}

/* Records without `truncated` show it only by their count of bytes. */
static bool output_was_cut(const struct summary *summary)
{
    const json_t *end = summary_record(summary, STATE_DESTROYING);
    const json_t *output = json_object_get(end, "output");
    const json_t *limits = json_object_get(summary_record(summary, STATE_CREATED), "limits");
    uint64_t limit = 0, printed = 0;
    if (json_object_get(output, "truncated"))
        return json_is_true(json_object_get(output, "truncated"));
    return output && !json_object_get(summary->fields, "cell") &&
           record_count(limits, "output_bytes", &limit) &&
           record_count(json_object_get(end, "usage"), "output_bytes", &printed) && printed > limit;
}

static void tell_outcome(struct timeline *timeline, const struct summary *summary)
{
    bool has_ended = json_get_string(summary->fields, "reason");
    const char *message = summary_end_message(summary);
    tell(timeline, "Outcome",
         has_ended ? timeline_outcome(timeline->arena, summary) : "none recorded");
    if (message)
        tell(timeline, "Outcome", message);
    if (summary_lost_its_supervisor(summary))
        tell(timeline, "Outcome", "its usage was not recorded, and recovery cleaned up");
    if (output_was_cut(summary))
        tell(timeline, "Output", "cut short: the digests cover only the part that was kept");
}

static void tell_project(struct timeline *timeline, const struct summary *summary)
{
    const json_t *created = summary_record(summary, STATE_CREATED);
    const json_t *changes = json_object_get(summary_record(summary, STATE_DESTROYING), "changes");
    if (!json_object_get(created, "project"))
        return;
    tell(timeline, "Project", member_text(timeline, created, "project"));
    if (!json_object_get(changes, "after")) {
        tell(timeline, "Changed", "not recorded");
        return;
    }
    tell(timeline, "Changed",
         arena_printf(
             timeline->arena, "%s added, %s modified, %s deleted, %s in .git (%.12s to %.12s)",
             member_text(timeline, changes, "added"), member_text(timeline, changes, "modified"),
             member_text(timeline, changes, "deleted"), member_text(timeline, changes, "git"),
             member_text(timeline, json_object_get(changes, "before"), "sha256"),
             member_text(timeline, json_object_get(changes, "after"), "sha256")));
}

static const char *describe_kept_files(const struct timeline *timeline, const json_t *files)
{
    const json_t *layer = json_object_get(files, "layer");
    return arena_printf(timeline->arena, "workspace %.12s, tmp %.12s%s%.12s",
                        member_text(timeline, json_object_get(files, "workspace"), "sha256"),
                        member_text(timeline, json_object_get(files, "tmp"), "sha256"),
                        layer ? ", layer " : "",
                        layer ? member_text(timeline, layer, "sha256") : "");
}

static void tell_cell(struct timeline *timeline, const struct summary *summary)
{
    const json_t *cell = json_object_get(summary->fields, "cell");
    const json_t *parent = json_object_get(cell, "forked_from");
    const json_t *kept = json_object_get(summary_record(summary, STATE_DESTROYING), "kept");
    struct arena *arena = timeline->arena;
    if (json_object_get(cell, "previous"))
        tell(timeline, "Cell",
             arena_printf(arena, "sandbox %s of %s, after task %s",
                          member_text(timeline, cell, "sandbox"), member_text(timeline, cell, "id"),
                          member_text(timeline, cell, "previous")));
    if (parent)
        tell(timeline, "Cell",
             arena_printf(arena, "a fork of %s", member_text(timeline, parent, "cell_id")));
    if (json_object_get(cell, "files"))
        tell(timeline, "Began with", describe_kept_files(timeline, json_object_get(cell, "files")));
    if (kept)
        tell(timeline, "Kept", describe_kept_files(timeline, kept));
}

fact_list timeline_answers(struct arena *arena, const struct summary *summary)
{
    struct timeline timeline = {arena};
    const json_t *caller = json_object_get(summary->fields, "caller");
    tell(&timeline, "Command", timeline_command(arena, summary));
    if (caller)
        tell(&timeline, "Caller", event_describe_caller(arena, caller));
    tell_labels(&timeline, "Labels", json_object_get(summary->fields, "labels"));
    tell_policy(&timeline, summary);
    tell_outcome(&timeline, summary);
    tell_cell(&timeline, summary);
    tell_project(&timeline, summary);
    tell_traffic(&timeline, summary);
    tell_requests(&timeline, summary);
    tell(&timeline, "Destroyed", describe_cleanup(arena, summary));
    return timeline.facts;
}
