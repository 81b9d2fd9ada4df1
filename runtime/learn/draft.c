#include "runtime/learn/draft.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "compiler/network/destination.h"
#include "compiler/network/request_rules.h"
#include "compiler/policy/path_search.h"
#include "compiler/policy/sensitive.h"
#include "compiler/policy/text.h"
#include "runtime/learn/grants.h"
#include "runtime/learn/permissive.h"

enum {
    MINUTE_MS = 60 * 1000,
    LEAST_MEMORY = 256 * 1024 * 1024,
    LEAST_PIDS = 64,
    HEADROOM = 4,
    WALL_HEADROOM = 10,
    MAX_NOTES = 5,
    MAX_SHOWN_COMMAND_LENGTH = 80
};

struct writer {
    struct arena *arena;
    struct buffer text;
    string_list warnings;
    const char *block; /* the one that is open, or NULL */
};

/* A file's name must not be able to end the comment, and start a rule. */
PRINTF(2) static void comment(struct writer *writer, const char *format, ...)
{
    AUTO_BUFFER struct buffer line = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&line, format, arguments);
    va_end(arguments);
    buffer_puts(&writer->text, writer->block ? "    # " : "# ");
    text_append_printable(&writer->text, line.data, line.length);
    buffer_putc(&writer->text, '\n');
}

static void warn(struct writer *writer, const char *warning)
{
    LIST_PUSH(writer->arena, writer->warnings, warning);
    comment(writer, "%s", warning);
}

/* Closes the open block, unless it is that one. NULL opens none. */
static void enter_block(struct writer *writer, const char *block)
{
    if (text_equal(writer->block, block))
        return;
    if (writer->block)
        buffer_puts(&writer->text, "}\n");
    if (block)
        buffer_printf(&writer->text, "\n%s {\n", block);
    writer->block = block;
}

static void write_rule(struct writer *writer, const char *block, const char *rule, const char *risk)
{
    enter_block(writer, block);
    if (risk)
        warn(writer, arena_printf(writer->arena, "SENSITIVE: %s: %s", rule, risk));
    buffer_printf(&writer->text, "    %s\n", rule);
}

static const char *spell_grant(struct arena *arena, const struct learned_grant *grant)
{
    return suggested_rule_text(arena, grant->access, grant->path);
}

static void write_heading(struct writer *writer, const struct task *task)
{
    AUTO_BUFFER struct buffer command = {0};
    for (char **word = task->request->argv; *word; word++) {
        buffer_putc(&command, ' ');
        text_append_shell_word(&command, *word);
    }
    comment(writer, "Learned from one run of:%.*s%s", MAX_SHOWN_COMMAND_LENGTH, command.data,
            command.length > MAX_SHOWN_COMMAND_LENGTH ? "..." : "");
    comment(writer, "Review it: another run may need more, and a folder holds more than was used.");
    if (task_exit_status(task) != 0)
        warn(writer, arena_printf(writer->arena,
                                  "FAILED: the command ended with status %d, so this may not be "
                                  "all that it needs",
                                  task_exit_status(task)));
    if (task->trace.is_partial || task->trace.unlisted > 0 ||
        json_object_get(task->observed, "evidence_lost"))
        warn(writer, "INCOMPLETE: not all that the command did could be noted");
}

static void write_refusals(struct writer *writer, const struct task *task,
                           const struct learned_files *files)
{
    struct arena *arena = writer->arena;
    const json_t *denials = json_object_get(task->observed, "denials");
    string_list notes = {0};
    for (size_t i = 0; i < json_array_size(denials); i++) {
        const json_t *denial = json_array_get(denials, i);
        const char *line = json_get_string(denial, "allow_with");
        const char *reason = json_get_string(denial, "reason");
        LIST_PUSH(
            arena, notes,
            arena_printf(arena, "REFUSED: %s (%s)%s", json_get_string(denial, "name"),
                         reason ? reason : "syscall",
                         line ? arena_printf(arena, "; to allow it: --with '%s'", line) : ""));
    }
    /* A command that passed did not need them. */
    for (size_t i = files->refused.count; task_exit_status(task) != 0 && i-- > 0;)
        LIST_PUSH(arena, notes,
                  arena_printf(arena, "REFUSED: %s", spell_grant(arena, &files->refused.items[i])));
    LIST_EACH (grant, files->left_out)
        LIST_PUSH(arena, notes,
                  arena_printf(arena, "LEFT OUT: %s: no narrow rule allows it",
                               spell_grant(arena, grant)));
    for (size_t i = 0; i < notes.count && i < MAX_NOTES; i++)
        warn(writer, notes.items[i]);
    if (notes.count > MAX_NOTES)
        warn(writer, arena_printf(arena, "and %zu more like those", notes.count - MAX_NOTES));
}

static void write_files(struct writer *writer, learned_grant_list grants)
{
    const char *home = caller_home(writer->arena);
    LIST_EACH (grant, grants)
        write_rule(writer, "filesystem", spell_grant(writer->arena, grant),
                   sensitive_path(writer->arena, grant->path, home));
}

static void write_syscalls(struct writer *writer, string_list names)
{
    LIST_EACH (name, names)
        write_rule(writer, "syscalls",
                   arena_printf(writer->arena, "allow %s%s", *name,
                                text_equal(*name, "socket") ? " if arg0 == AF_NETLINK" : ""),
                   "opens more of the kernel than the profile does");
}

/* The proxy names a destination as "host:port", or "[address]:port". */
static void write_destination(struct writer *writer, const network_rule_list *given,
                              const json_t *decision)
{
    struct arena *arena = writer->arena;
    const char *name = json_get_string(decision, "name");
    struct endpoint to;
    if (!name || !endpoint_parse(slice_of(name), 0, &to)) {
        warn(writer, "INCOMPLETE: the command reached more hosts than could be noted");
        return;
    }
    if (network_judges_requests(given, &to))
        return;
    const char *rule = arena_printf(arena, "allow \"%s\" port %u", to.host, to.port);
    const json_t *addresses = json_object_get(decision, "addresses");
    bool is_public = true;
    for (size_t i = 0; i < json_array_size(addresses); i++) {
        const char *text = json_string_value(json_array_get(addresses, i));
        struct address address;
        if (!text || !address_parse(text, &address) || address_classify(&address) == ADDRESS_PUBLIC)
            continue;
        is_public = false;
        write_rule(writer, "network", arena_printf(arena, "%s at \"%s\"", rule, text),
                   "reaches an address that is not public");
    }
    if (is_public)
        write_rule(writer, "network", rule, NULL);
}

/* The method rules and denials that the run was given are kept: without them it would be wider. */
static void write_network(struct writer *writer, const network_rule_list *given,
                          const json_t *decisions)
{
    for (size_t i = 0; i < json_array_size(decisions); i++)
        if (text_equal(json_get_string(json_array_get(decisions, i), "kind"), "connect"))
            write_destination(writer, given, json_array_get(decisions, i));
    LIST_EACH (rule, *given) {
        if (!rule->method && !rule->is_denial)
            continue;
        AUTO_BUFFER struct buffer text = {0};
        network_rule_format(rule, &text);
        write_rule(writer, "network", text.data,
                   rule->at ? "reaches an address that is not public" : NULL);
    }
}

static void write_variables(struct writer *writer, string_list names)
{
    LIST_EACH (name, names)
        write_rule(writer, "env", arena_printf(writer->arena, "pass \"%s\"", *name),
                   sensitive_variable(*name, getenv(*name)));
}

static uint64_t doubled_until(uint64_t least, int64_t wanted)
{
    while ((int64_t)least < wanted)
        least *= 2;
    return least;
}

static void write_limit(struct writer *writer, enum limit_id id, uint64_t value)
{
    char text[LIMIT_TEXT_SIZE];
    write_rule(
        writer, "limits",
        arena_printf(writer->arena, "%s %s", limit_kinds[id].name, limit_format(id, value, text)),
        NULL);
}

/* What was not measured stays as the profile has it. */
static void write_limits(struct writer *writer, const struct task *task)
{
    const struct sandbox_report *report = &task->report;
    int64_t wall = json_get_integer(json_object_get(task->observed, "usage"), "wall_time_ms");
    enter_block(writer, "limits");
    comment(writer, "At least %d times the time that the run took, and %d times the rest.",
            WALL_HEADROOM, HEADROOM);
    write_limit(writer, LIMIT_WALL, (uint64_t)(wall * WALL_HEADROOM / MINUTE_MS + 1) * MINUTE_MS);
    if (report->peak_memory_bytes != UNMEASURED) {
        /* Files that were gone by the end counted as memory, so the disk goes by that too. */
        uint64_t disk = doubled_until(
            LEAST_MEMORY / 2, HEADROOM * MAX(report->peak_memory_bytes, report->disk_bytes));
        write_limit(writer, LIMIT_MEMORY, 2 * disk);
        write_limit(writer, LIMIT_DISK, disk);
    }
    if (report->process_count_peak != UNMEASURED)
        write_limit(writer, LIMIT_PIDS,
                    doubled_until(LEAST_PIDS, HEADROOM * report->process_count_peak));
}

struct draft draft_policy(const struct task *task, string_list variables)
{
    struct writer writer = {task->arena};
    struct learned_files files =
        learn_files(task->arena, task->plan, &task->trace, task_exit_status(task) != 0);
    write_heading(&writer, task);
    write_refusals(&writer, task, &files);
    buffer_puts(&writer.text, "version 1\nextends \"" LEARNED_BASE "\"\n");
    if (task->plan->policy->accept_weaker_limits.set)
        buffer_puts(&writer.text, "accept weaker limits\n");
    if (task->plan->policy->accept_weaker_isolation.set)
        buffer_puts(&writer.text, "accept weaker isolation\n");
    write_files(&writer, files.grants);
    write_syscalls(&writer, task->trace.syscalls);
    write_network(&writer, &task->plan->policy->network,
                  json_object_get(task->observed, "network"));
    write_variables(&writer, variables);
    write_limits(&writer, task);
    enter_block(&writer, NULL);
    struct draft draft = {arena_strdup(task->arena, writer.text.data), writer.warnings};
    buffer_free(&writer.text);
    return draft;
}
