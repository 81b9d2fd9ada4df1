#include "programs/sealcell/audit/fleet.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "programs/sealcell/audit/audit.h"
#include "programs/sealcell/audit/timeline/timeline.h"
#include "programs/sealcell/audit/trust.h"
#include "programs/sealcell/cli/output.h"

enum {
    WIDEST_NAME_COLUMN = 64
};

bool audit_wants_fleet(const struct invocation *invocation)
{
    return option_value(invocation, "fleet") || option_value(invocation, "keys");
}

static bool has_origin(const struct fleet *fleet, const char *origin)
{
    LIST_EACH (node, fleet->nodes)
        if (node->keys.count > 0 && text_equal(node->keys.items[0].name, origin))
            return true;
    return false;
}

static int read_trust(const struct invocation *invocation, struct fleet *fleet, struct error *err)
{
    struct trust *trust = NULL;
    if (audit_read_trust(invocation, &trust, err) < 0)
        return -1;
    if (!trust)
        return 0;
    LIST_EACH (mark, trust->stolen)
        if (!has_origin(fleet, mark->checkpoint.origin))
            return error_set(err, "--stolen: no node has the log %s", mark->checkpoint.origin);
    trust->is_for_many_logs = true;
    fleet->trust = trust;
    return 0;
}

int audit_read_fleet(const struct invocation *invocation, struct fleet *fleet, struct error *err)
{
    static const char *const for_one_log[] = {"key",           "export",  "checkpoint", "archive",
                                              "tenant-export", "receipt", "artifacts"};
    const char *keys = option_value(invocation, "keys");
    fleet->dir = option_value(invocation, "fleet");
    if (!keys || !fleet->dir)
        return error_set(err, "--fleet DIR and --keys FILE go together; for one log, use --key");
    for (size_t i = 0; i < COUNT_OF(for_one_log); i++)
        if (option_value(invocation, for_one_log[i]))
            return error_set(err, "--%s does not go with --fleet", for_one_log[i]);
    return fleet_find_nodes(fleet, keys, err) < 0 ? -1 : read_trust(invocation, fleet, err);
}

int audit_fleet_exit_status(const struct fleet *fleet)
{
    if (fleet_is_sound(fleet))
        return EXIT_YES;
    return fleet_has_failed(fleet) ? EXIT_NO : EXIT_CANNOT_TELL;
}

const char *fleet_heading(const struct fleet *fleet)
{
    return fleet_is_sound(fleet) ? "Verified" : "NOT VERIFIED";
}

const char *fleet_tally(struct arena *arena, const struct fleet *fleet)
{
    const char *tally = arena_printf(arena, "%zu of %s sound", fleet->counts[NODE_SOUND],
                                     timeline_counted(arena, fleet->nodes.count, "node"));
    for (enum node_status status = 0; status < NODE_STATUS_COUNT; status++)
        if (status != NODE_SOUND && fleet->counts[status] > 0)
            tally = arena_printf(arena, "%s, %zu %s", tally, fleet->counts[status],
                                 node_status_words(status));
    return tally;
}

const char *fleet_totals_in_words(struct arena *arena, const struct fleet *fleet)
{
    const struct fleet_totals *totals = &fleet->totals;
    const char *words = arena_printf(
        arena, "%s of %s", timeline_counted(arena, totals->records - totals->archived, "record"),
        timeline_counted(arena, totals->tasks, "task"));
    for (enum concern concern = 0; concern < CONCERN_COUNT; concern++)
        words = arena_printf(arena, "%s, %" PRIu64 " %s", words, totals->concerns[concern],
                             concern_name(concern));
    return words;
}

const char *fleet_rollback_warning(struct arena *arena, const struct fleet *fleet)
{
    if (!fleet->earlier_dir)
        return "A rollback could not have been seen: pass an earlier folder to --since.";
    if (fleet->totals.without_earlier_checkpoint == 0)
        return NULL;
    return arena_printf(arena,
                        "A rollback could not have been seen on %s with no earlier checkpoint.",
                        timeline_counted(arena, fleet->totals.without_earlier_checkpoint, "node"));
}

const char *fleet_node_note(struct arena *arena, const struct fleet_node *node)
{
    const struct verdict *verdict = &node->verdict;
    if (verdict->damage != DAMAGE_NONE && verdict->bad_record != NO_RECORD)
        return arena_printf(arena, "%s at record %" PRIu64 ": %s", damage_name(verdict->damage),
                            verdict->bad_record, verdict->problem.message);
    if (verdict->damage != DAMAGE_NONE)
        return arena_printf(arena, "%s: %s", damage_name(verdict->damage),
                            verdict->problem.message);
    if (node->status != NODE_SOUND)
        return verdict->problem.message;
    const char *note = "no earlier checkpoint";
    if (node->has_earlier_checkpoint)
        note = arena_printf(arena, "extends an earlier checkpoint of %s",
                            timeline_counted(arena, node->earlier_size, "record"));
    if (verdict->archived > 0)
        note = arena_printf(arena, "%s; %s archived, and not checked here", note,
                            timeline_counted(arena, verdict->archived, "record"));
    string_list witnessed = audit_witnessed_notes(arena, &verdict->witnessed);
    LIST_EACH (sentence, witnessed)
        note = arena_printf(arena, "%s; %.*s", note, (int)strlen(*sentence) - 1, *sentence);
    const char *backward = audit_backward_times_note(arena, verdict);
    return backward ? arena_printf(arena, "%s; %s", note, backward) : note;
}

static json_t *node_as_json(const struct fleet_node *node)
{
    bool is_sound = node->status == NODE_SOUND;
    json_t *row = audit_verdict_as_json(&node->verdict, is_sound);
    json_object_update_new(row,
                           json_pack("{s:o, s:s, s:o, s:b}", "node", json_message(node->name),
                                     "status", node_status_name(node->status), "message",
                                     json_message(is_sound ? NULL : node->verdict.problem.message),
                                     "rollback_checked", is_sound && node->has_earlier_checkpoint));
    return row;
}

static void print_json(const struct fleet *fleet)
{
    const struct fleet_totals *sums = &fleet->totals;
    json_t *totals =
        json_pack("{s:I, s:I, s:I, s:I, s:I}", "nodes", (json_int_t)fleet->nodes.count, "sound",
                  (json_int_t)fleet->counts[NODE_SOUND], "records", (json_int_t)sums->records,
                  "archived", (json_int_t)sums->archived, "tasks", (json_int_t)sums->tasks);
    for (enum concern concern = 0; concern < CONCERN_COUNT; concern++)
        json_object_set_new(totals, concern_name(concern),
                            json_integer((json_int_t)sums->concerns[concern]));
    json_t *nodes = json_array();
    LIST_EACH (node, fleet->nodes)
        json_array_append_new(nodes, node_as_json(node));
    bool is_sound = fleet_is_sound(fleet);
    AUTO_JSON *reply = json_pack("{s:b, s:b, s:o, s:o}", "verified", is_sound, "rollback_checked",
                                 is_sound && sums->without_earlier_checkpoint == 0, "nodes", nodes,
                                 "totals", totals);
    cli_print_json(reply);
}

static void print_row(const struct fleet_node *node, int width)
{
    AUTO_ARENA struct arena arena = {0};
    const struct verdict *verdict = &node->verdict;
    const char *counts = arena_printf(&arena, "%8s %7s", "-", "-");
    if (node->status == NODE_SOUND)
        counts = arena_printf(&arena, "%8" PRIu64 " %7" PRIu64,
                              verdict->records - verdict->archived, verdict->tasks);
    cli_print_line(stdout, "%-*s  %-11s %s  %s", width, node->name, node_status_words(node->status),
                   counts, fleet_node_note(&arena, node));
}

static void print_text(struct arena *arena, const struct fleet *fleet)
{
    const char *warning = fleet_rollback_warning(arena, fleet);
    size_t width = strlen("NODE");
    LIST_EACH (node, fleet->nodes)
        width = MAX(width, strnlen(node->name, WIDEST_NAME_COLUMN));
    printf("%s: %s.\n\n", fleet_heading(fleet), fleet_tally(arena, fleet));
    printf("%-*s  %-11s %8s %7s  NOTE\n", (int)width, "NODE", "STATUS", "RECORDS", "TASKS");
    LIST_EACH (node, fleet->nodes)
        print_row(node, (int)width);
    printf("\nOn sound nodes: %s.\n", fleet_totals_in_words(arena, fleet));
    if (warning)
        puts(warning);
    LIST_EACH (node, fleet->nodes)
        if (node->status == NODE_SOUND)
            audit_print_concerns(&node->verdict, node->name);
}

int audit_verify_fleet(const struct invocation *invocation)
{
    AUTO_FLEET struct fleet fleet = {.earlier_dir = option_value(invocation, "since")};
    struct error err;
    if (audit_read_fleet(invocation, &fleet, &err) < 0) {
        error_classify(&err, ERROR_INVALID_USAGE);
        return cli_fail(invocation, &err);
    }
    LIST_EACH (node, fleet.nodes)
        fleet_verify_node(&fleet, node, NULL, NULL);
    if (invocation->json)
        print_json(&fleet);
    else
        print_text(invocation->arena, &fleet);
    return audit_fleet_exit_status(&fleet);
}
