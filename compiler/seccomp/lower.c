/*
 * Compiles syscall rules to one seccomp program.
 *
 * libseccomp cannot be given the rules directly. It has no precedence between overlapping rules,
 * takes one comparison for each argument, always compares 64 bits, and before 2.6.1 can merge
 * comparisons wrongly. So it compiles only small pieces: the allowlist of syscall numbers, and each
 * masked equality (case.h) by itself. The pieces are then joined as a graph (graph.h), in the order
 * of precedence. A call that is allowed outright never has its arguments read, which lets the
 * kernel skip the filter for it.
 */
#include "compiler/seccomp/lower.h"

#include <errno.h>
#include <seccomp.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "compiler/seccomp/case.h"
#include "compiler/seccomp/graph.h"
#include "compiler/seccomp/list.h"

/* The policy's cap, and as much again for the rules that the runtime adds. */
#define LOWERED_CASE_CAP ((size_t)2 * SYSCALL_CASE_CAP)
#define EXPORT_SIZE_CAP ((size_t)BPF_MAXINSNS * sizeof(struct sock_filter))

/* Where a piece can lead. The allowlist has a further exit for each distinct way to decide. */
enum {
    EXIT_UNMATCHED,
    EXIT_FOREIGN,
    EXIT_MATCHED
};

struct syscall_lowering {
    struct graph graph;
    const syscall_rule_list *rules;
    struct syscall_set *calls; /* by rule */
    bool notify;
    int export_fd;
    size_t case_count;
    struct span span; /* of the latest rule with a condition */
    struct diagnostics *diags;
};

#define AUTO_FILTER __attribute__((cleanup(release_filter)))
static void release_filter(scmp_filter_ctx *filter)
{
    if (*filter)
        seccomp_release(*filter);
}

static struct graph_node *failed(struct syscall_lowering *lowering, int errnum)
{
    diagnostics_error(lowering->diags, lowering->span,
                      "libseccomp cannot build the syscall filter: %s", strerror(errnum));
    return NULL;
}

static struct graph_node *too_long(struct syscall_lowering *lowering)
{
    diagnostics_error(lowering->diags, lowering->span,
                      "the syscall rules do not fit the kernel's %d instructions", BPF_MAXINSNS);
    diagnostics_help(lowering->diags, "use fewer conditions, or put them on fewer calls");
    return NULL;
}

static struct graph_node *import_filter(struct syscall_lowering *lowering, scmp_filter_ctx filter,
                                        struct graph_node *const *exits, size_t exit_count)
{
    int fd = lowering->export_fd;
    if (ftruncate(fd, 0) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return failed(lowering, errno);
    int status = seccomp_export_bpf(filter, fd);
    if (status < 0)
        return failed(lowering, -status);
    AUTO_BUFFER struct buffer bytes = {0};
    if (lseek(fd, 0, SEEK_SET) < 0 || fd_read_all(fd, EXPORT_SIZE_CAP, &bytes) < 0)
        return failed(lowering, errno);

    struct syscall_program piece = {(const void *)bytes.data,
                                    bytes.length / sizeof(struct sock_filter)};
    struct graph_node *entry = graph_import(&lowering->graph, piece, exits, exit_count);
    return entry ? entry : failed(lowering, ENOEXEC);
}

static scmp_filter_ctx new_filter(void)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_TRACE(EXIT_UNMATCHED));
    if (filter && seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_TRACE(EXIT_FOREIGN))) {
        seccomp_release(filter);
        return NULL;
    }
    return filter;
}

static struct graph_node *lower_case(struct syscall_lowering *lowering, const struct syscall *call,
                                     unsigned argument, struct syscall_case tested,
                                     struct graph_node *then, struct graph_node *otherwise)
{
    if (++lowering->case_count > LOWERED_CASE_CAP)
        return too_long(lowering);
    AUTO_FILTER scmp_filter_ctx filter = new_filter();
    if (!filter)
        return failed(lowering, ENOMEM);
    struct scmp_arg_cmp equality = {argument, SCMP_CMP_MASKED_EQ, tested.mask, tested.value};
    int status = seccomp_rule_add_exact_array(filter, SCMP_ACT_TRACE(EXIT_MATCHED), call->number, 1,
                                              &equality);
    if (status < 0)
        return failed(lowering, -status);

    struct graph_node *foreign = graph_return(&lowering->graph, SCMP_ACT_KILL_PROCESS);
    struct graph_node *exits[] = {
        [EXIT_UNMATCHED] = otherwise, [EXIT_FOREIGN] = foreign, [EXIT_MATCHED] = then};
    struct graph_node *entry = import_filter(lowering, filter, exits, COUNT_OF(exits));
    return entry ? graph_for_call(entry, seccomp_arch_native(), call->number) : NULL;
}

static struct graph_node *lower_condition(struct syscall_lowering *lowering,
                                          const struct syscall *call,
                                          const struct condition *condition,
                                          struct graph_node *then, struct graph_node *otherwise)
{
    if (!then || !otherwise)
        return NULL;
    if (then == otherwise)
        return then;
    if (condition->kind != CONDITION_COMPARE) {
        struct graph_node *right =
            lower_condition(lowering, call, condition->right, then, otherwise);
        return condition->kind == CONDITION_AND
                   ? lower_condition(lowering, call, condition->left, right, otherwise)
                   : lower_condition(lowering, call, condition->left, then, right);
    }
    struct syscall_cases cases;
    comparison_cases(condition, call, &cases);
    struct graph_node *inside = cases.inverted ? otherwise : then;
    struct graph_node *entry = cases.inverted ? then : otherwise;
    for (size_t i = 0; entry && i < cases.count; i++)
        entry = lower_case(lowering, call, condition->argument, cases.items[i], inside, entry);
    return entry;
}

static struct graph_node *verdict(struct syscall_lowering *lowering, enum syscall_action action,
                                  int errno_value)
{
    uint32_t result = SCMP_ACT_ERRNO((uint32_t)errno_value);
    if (action == SYSCALL_ALLOW)
        result = SCMP_ACT_ALLOW;
    else if (action == SYSCALL_KILL)
        result = lowering->notify ? SCMP_ACT_NOTIFY : SCMP_ACT_KILL_PROCESS;
    else if (lowering->notify && errno_value != ENOSYS && errno_value != 0)
        result = SCMP_ACT_NOTIFY;
    return graph_return(&lowering->graph, result);
}

/*
 * Builds the call's tests backwards: it starts with the default, and prepends each stronger rule.
 */
static struct graph_node *lower_call(struct syscall_lowering *lowering, const struct syscall *call)
{
    struct graph_node *entry = verdict(lowering, SYSCALL_DENY, EPERM);
    for (enum syscall_action action = SYSCALL_ALLOW; action <= SYSCALL_KILL; action++) {
        for (size_t i = lowering->rules->count; entry && i-- > 0;) {
            const struct syscall_rule *rule = &lowering->rules->items[i];
            if (rule->action != action || !syscall_set_has(lowering->calls[i], call))
                continue;
            struct graph_node *then = verdict(lowering, action, rule->errno_value);
            if (rule->condition)
                lowering->span = rule->span;
            entry = rule->condition ? lower_condition(lowering, call, rule->condition, then, entry)
                                    : then;
        }
    }
    return entry;
}

static struct graph_node *lower_allowlist(struct syscall_lowering *lowering)
{
    AUTO_FILTER scmp_filter_ctx filter = new_filter();
    if (!filter)
        return failed(lowering, ENOMEM);
    struct graph_node *exits[EXIT_MATCHED + SYSCALL_NUMBER_LIMIT] = {
        [EXIT_UNMATCHED] = verdict(lowering, SYSCALL_DENY, ENOSYS),
        [EXIT_FOREIGN] = verdict(lowering, SYSCALL_KILL, 0),
    };
    uint32_t exit_count = EXIT_MATCHED;

    for (size_t i = 0; i < syscall_list_count; i++) {
        const struct syscall *call = &syscall_list[i];
        if (call->number < 0)
            continue;
        struct graph_node *entry = lower_call(lowering, call);
        if (!entry)
            return NULL;
        uint32_t exit = EXIT_MATCHED;
        while (exit < exit_count && exits[exit] != entry)
            exit++;
        if (exit == exit_count)
            exits[exit_count++] = entry;
        int status = seccomp_rule_add_exact(filter, SCMP_ACT_TRACE(exit), call->number, 0);
        if (status < 0)
            return failed(lowering, -status);
    }
    return import_filter(lowering, filter, exits, exit_count);
}

int syscall_lower(struct arena *arena, const syscall_rule_list *rules, bool notify,
                  struct syscall_program *out, struct diagnostics *diags)
{
    AUTO_ARENA struct arena scratch = {0};
    AUTO_FD int export_fd = memfd_create("seccomp", MFD_CLOEXEC);
    if (export_fd < 0)
        return diagnostics_error(diags, (struct span){0},
                                 "cannot make a memory file for the syscall filter: %s",
                                 strerror(errno));
    struct syscall_lowering lowering = {
        .graph.arena = &scratch,
        .rules = rules,
        .calls = arena_alloc(&scratch, (rules->count + 1) * sizeof(struct syscall_set)),
        .notify = notify,
        .export_fd = export_fd,
        .diags = diags,
    };
    for (size_t i = 0; i < rules->count; i++)
        lowering.calls[i] = syscall_set_named(rules->items[i].name);

    struct graph_node *entry = lower_allowlist(&lowering);
    if (entry && graph_lay_out(arena, entry, out) < 0)
        entry = too_long(&lowering);
    return entry ? 0 : -1;
}
