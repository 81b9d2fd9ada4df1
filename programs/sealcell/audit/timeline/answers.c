/* What a reviewer asks first about a task, as facts. */
#include <inttypes.h>

#include "audit/format/record.h"
#include "base/text.h"
#include "programs/sealcell/audit/timeline/events.h"
#include "programs/sealcell/audit/timeline/facts.h"
#include "programs/sealcell/cli/output.h"

static void tell_policy(struct timeline *timeline, const struct summary *summary)
{
    const json_t *policy = json_object_get(summary->fields, "policy");
    const json_t *weakened = json_object_get(policy, "weakened");
    timeline_tell(timeline, "Policy",
                  arena_printf(timeline->arena, "%s (%.12s), on the %s backend",
                               cli_field(policy, "name"), cli_field(policy, "sha256"),
                               cli_field(summary->fields, "backend")));
    if (json_is_true(json_object_get(summary->fields, "learning")))
        timeline_tell(timeline, "Policy", "a learning run: it could also reach any public host");
    for (size_t i = 0; i < json_array_size(weakened); i++) {
        const json_t *slip = json_array_get(weakened, i);
        timeline_tell(timeline, "Weakened",
                      arena_printf(timeline->arena, "%s: %s",
                                   timeline_member(timeline, slip, "rule"),
                                   timeline_member(timeline, slip, "reason")));
    }
}

static const char *describe_decision(const struct timeline *timeline, const json_t *decision,
                                     bool allowed)
{
    AUTO_BUFFER struct buffer text = {0};
    int64_t count = json_get_integer(decision, "count");
    int64_t failures = json_get_integer(decision, "failures");
    buffer_printf(&text, "%s (%s, %" PRId64 " time%s", timeline_member(timeline, decision, "name"),
                  timeline_member(timeline, decision, "kind"), count, count == 1 ? "" : "s");
    if (allowed)
        buffer_printf(&text, ", %" PRId64 " bytes out, %" PRId64 " in",
                      json_get_integer(decision, "bytes_sent"),
                      json_get_integer(decision, "bytes_received"));
    else
        buffer_printf(&text, ", %s", timeline_member(timeline, decision, "reason"));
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
        if (json_object_get(port, "refused"))
            buffer_printf(&text, ", %" PRId64 " refused", json_get_integer(port, "refused"));
        timeline_tell(timeline, "Published", arena_strdup(timeline->arena, text.data));
    }
    return json_array_size(ports) > 0;
}

static void tell_traffic(struct timeline *timeline, const struct summary *summary)
{
    const char *mode = json_get_string(json_array_get(summary->records, 0), "network_mode");
    if (summary_is_erased(summary) && !summary->has_traffic_record && !text_equal(mode, "none")) {
        timeline_tell(timeline, "Reached", "(erased)");
        return;
    }
    bool had_ports = tell_ports(timeline, summary);
    for (size_t i = 0; i < json_array_size(summary->reached); i++)
        timeline_tell(timeline, "Reached",
                      describe_decision(timeline, json_array_get(summary->reached, i), true));
    if (summary->traffic_is_partial && !text_equal(mode, "none"))
        timeline_tell(timeline, "Reached", "perhaps more: the proxy's evidence is not whole");
    else if (!summary->has_traffic_record && summary->places)
        timeline_tell(timeline, "Reached", "perhaps more: its end is not recorded yet");
    else if (!summary->has_traffic_record && !text_equal(mode, "none"))
        timeline_tell(timeline, "Reached", "not recorded");
    else if (json_array_size(summary->reached) == 0)
        timeline_tell(timeline, "Reached",
                      text_equal(mode, "none") && !had_ports ? "nothing: it had no network"
                                                             : "nothing");
    for (size_t i = 0; i < json_array_size(summary->refused); i++)
        timeline_tell(timeline, "Refused",
                      describe_decision(timeline, json_array_get(summary->refused, i), false));
}

static void tell_requests(struct timeline *timeline, const struct summary *summary)
{
    struct arena *arena = timeline->arena;
    struct request_totals totals = summary_requests(summary);
    const json_t *end = summary_record(summary, STATE_DESTROYING);
    const json_t *failures = json_object_get(end, "refresh_failures");
    if (totals.listed > 0)
        timeline_tell(timeline, "Requests",
                      arena_printf(arena, "%" PRIu64 " with a credential or under a method rule",
                                   totals.listed + totals.unlisted));
    if (totals.unlisted > 0)
        timeline_tell(timeline, "Requests",
                      arena_printf(arena,
                                   "%" PRIu64 " of them passed the cap, and are only counted",
                                   totals.unlisted));
    if (totals.altered > 0)
        timeline_tell(timeline, "Altered",
                      arena_printf(arena, "a secret was masked in %" PRIu64 " repl%s",
                                   totals.altered, totals.altered == 1 ? "y" : "ies"));
    for (size_t i = 0; i < json_array_size(failures); i++)
        timeline_tell(
            timeline, "Refresh failed",
            arena_printf(arena, "credential %s: %s",
                         timeline_member(timeline, json_array_get(failures, i), "credential"),
                         timeline_member(timeline, json_array_get(failures, i), "error")));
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
    timeline_tell(timeline, "Outcome",
                  has_ended ? timeline_outcome(timeline->arena, summary) : "none recorded");
    if (message)
        timeline_tell(timeline, "Outcome", message);
    if (summary_lost_its_supervisor(summary))
        timeline_tell(timeline, "Outcome", "its usage was not recorded, and recovery cleaned up");
    if (output_was_cut(summary))
        timeline_tell(timeline, "Output",
                      "cut short: the digests cover only the part that was kept");
}

static void tell_project(struct timeline *timeline, const struct summary *summary)
{
    const json_t *created = summary_record(summary, STATE_CREATED);
    const json_t *changes = json_object_get(summary_record(summary, STATE_DESTROYING), "changes");
    if (!json_object_get(created, "project"))
        return;
    timeline_tell(timeline, "Project", timeline_member(timeline, created, "project"));
    if (!json_object_get(changes, "after")) {
        timeline_tell(timeline, "Changed", "not recorded");
        return;
    }
    timeline_tell(
        timeline, "Changed",
        arena_printf(timeline->arena,
                     "%s added, %s modified, %s deleted, %s in .git (%.12s to %.12s)",
                     timeline_member(timeline, changes, "added"),
                     timeline_member(timeline, changes, "modified"),
                     timeline_member(timeline, changes, "deleted"),
                     timeline_member(timeline, changes, "git"),
                     timeline_member(timeline, json_object_get(changes, "before"), "sha256"),
                     timeline_member(timeline, json_object_get(changes, "after"), "sha256")));
}

static const char *describe_kept_files(const struct timeline *timeline, const json_t *files)
{
    const json_t *layer = json_object_get(files, "layer");
    return arena_printf(timeline->arena, "workspace %.12s, tmp %.12s%s%.12s",
                        timeline_member(timeline, json_object_get(files, "workspace"), "sha256"),
                        timeline_member(timeline, json_object_get(files, "tmp"), "sha256"),
                        layer ? ", layer " : "",
                        layer ? timeline_member(timeline, layer, "sha256") : "");
}

static void tell_cell(struct timeline *timeline, const struct summary *summary)
{
    const json_t *cell = json_object_get(summary->fields, "cell");
    const json_t *parent = json_object_get(cell, "forked_from");
    const json_t *kept = json_object_get(summary_record(summary, STATE_DESTROYING), "kept");
    struct arena *arena = timeline->arena;
    if (json_object_get(cell, "previous"))
        timeline_tell(timeline, "Cell",
                      arena_printf(arena, "sandbox %s of %s, after task %s",
                                   timeline_member(timeline, cell, "sandbox"),
                                   timeline_member(timeline, cell, "id"),
                                   timeline_member(timeline, cell, "previous")));
    if (parent)
        timeline_tell(
            timeline, "Cell",
            arena_printf(arena, "a fork of %s", timeline_member(timeline, parent, "cell_id")));
    if (json_object_get(cell, "files"))
        timeline_tell(timeline, "Began with",
                      describe_kept_files(timeline, json_object_get(cell, "files")));
    if (kept)
        timeline_tell(timeline, "Kept", describe_kept_files(timeline, kept));
}

fact_list timeline_answers(struct arena *arena, const struct summary *summary)
{
    struct timeline timeline = {arena};
    const json_t *caller = json_object_get(summary->fields, "caller");
    timeline_tell(&timeline, "Command", timeline_command(arena, summary));
    if (summary_is_erased(summary))
        timeline_tell(&timeline, "Erased",
                      arena_printf(arena, "by record %s: its commands, labels, paths and URLs",
                                   timeline_member(&timeline, summary->fields, "erased_by")));
    if (caller)
        timeline_tell(&timeline, "Caller", event_describe_caller(arena, caller));
    timeline_tell_labels(&timeline, "Labels", json_object_get(summary->fields, "labels"));
    tell_policy(&timeline, summary);
    tell_outcome(&timeline, summary);
    tell_cell(&timeline, summary);
    tell_project(&timeline, summary);
    tell_traffic(&timeline, summary);
    tell_requests(&timeline, summary);
    timeline_tell(&timeline, "Destroyed", describe_cleanup(arena, summary));
    return timeline.facts;
}
