#include "programs/sealcell/audit/trust.h"

#include <inttypes.h>
#include <string.h>

#include "audit/format/saved_text.h"
#include "audit/format/timestamp.h"
#include "base/text.h"
#include "programs/sealcell/cli/output.h"

bool audit_is_trust_option(const char *name)
{
    static const struct option_spec options[] = {TRUST_OPTIONS};
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (text_equal(name, options[i].name))
            return true;
    return false;
}

int audit_read_trust(const struct invocation *invocation, struct trust **out, struct error *err)
{
    struct arena *arena = invocation->arena;
    const char *path = option_value(invocation, "trust");
    *out = NULL;
    LIST_EACH (option, invocation->options)
        if (!path && audit_is_trust_option(option->name))
            return error_set(err, "--%s needs --trust", option->name);
    if (!path)
        return 0;
    struct trust *trust = *out = arena_alloc(arena, sizeof *trust);
    trust->allows_unwitnessed = option_value(invocation, "allow-unwitnessed") != NULL;
    if (trust_policy_read(arena, path, &trust->policy, err) < 0)
        return -1;
    string_list marks = option_values(invocation, "stolen");
    LIST_EACH (mark, marks) {
        const char *note = NULL;
        if (saved_text_read(arena, *mark, MAX_CHECKPOINT_SIZE, &note, err) < 0 ||
            trust_mark_stolen(arena, trust, note, err) < 0)
            return error_context(err, "--stolen %s", *mark);
    }
    return 0;
}

int audit_choose_key(const struct trust *trust, const struct verifier_key **key, struct error *err)
{
    if (!trust || *key)
        return 0;
    if (trust->policy.logs.count == 1)
        *key = trust->policy.logs.items;
    else if (trust->stolen.count > 0)
        return error_set(err, "--stolen needs --key: the thief may have replaced the local key");
    return 0;
}

static const char *coverage(struct arena *arena, const struct witnessed *witnessed)
{
    AUTO_BUFFER struct buffer names = {0};
    char time[TIMESTAMP_TEXT_SIZE];
    if (witnessed->time == 0)
        return witnessed->damage ? "No record is witnessed."
                                 : "The trust file asks for no witness.";
    for (size_t i = 0; i < json_array_size(witnessed->names); i++)
        buffer_printf(&names, "%s%s", i ? ", " : "",
                      json_string_value(json_array_get(witnessed->names, i)));
    timestamp_format(witnessed->time * MICROSECONDS_A_SECOND, time);
    if (witnessed->records >= witnessed->needed)
        return arena_printf(arena, "Witnessed by %s: all these records existed by %s UTC.",
                            buffer_text(&names), time);
    return arena_printf(arena,
                        "Witnessed by %s: the records before record %" PRIu64
                        " existed by %s UTC. The later ones are NOT witnessed.",
                        buffer_text(&names), witnessed->records, time);
}

string_list audit_witnessed_notes(struct arena *arena, const struct witnessed *witnessed)
{
    string_list notes = {0};
    if (!witnessed->is_checked)
        return notes;
    LIST_PUSH(arena, notes, coverage(arena, witnessed));
    for (size_t i = 0; i < json_array_size(witnessed->stolen); i++) {
        const json_t *mark = json_array_get(witnessed->stolen, i);
        int64_t first = json_get_integer(mark, "first");
        int64_t end = json_get_integer(mark, "end");
        if (end > first && (uint64_t)first < witnessed->needed)
            LIST_PUSH(arena, notes,
                      arena_printf(arena,
                                   "Records %" PRId64 " to %" PRId64
                                   " were written while the key was stolen, so the thief may have "
                                   "added any of them.",
                                   first, end - 1));
    }
    return notes;
}

void audit_print_witnessed(const struct witnessed *witnessed)
{
    AUTO_ARENA struct arena arena = {0};
    string_list notes = audit_witnessed_notes(&arena, witnessed);
    LIST_EACH (note, notes)
        cli_print_line(stdout, "%s", *note);
}

void audit_print_note(const char *note)
{
    for (const char *line = note; *line; line = strchr(line, '\n') + 1)
        cli_print_line(stdout, "%.*s", (int)strcspn(line, "\n"), line);
}
