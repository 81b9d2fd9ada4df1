/* A profile's default and entries, as one rule for each call that they name. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/utsname.h>

#include "compiler/import/importer.h"
#include "compiler/seccomp/filter.h"

enum {
    MAX_ERRNO = 4095
};

static const struct action {
    const char *name;
    struct import_outcome outcome;
    const char *difference;
} actions[] = {
    {"SCMP_ACT_ALLOW", {SYSCALL_ALLOW}},
    {"SCMP_ACT_LOG", {SYSCALL_ALLOW}, "allows the call without logging it"},
    {"SCMP_ACT_ERRNO", {SYSCALL_DENY, EPERM}},
    {"SCMP_ACT_TRACE", {SYSCALL_DENY, ENOSYS}, "fails with ENOSYS, as it does with no tracer"},
    {"SCMP_ACT_NOTIFY", {SYSCALL_DENY, ENOSYS}, "fails with ENOSYS, as it does with no listener"},
    {"SCMP_ACT_TRAP", {SYSCALL_KILL}, "ends the task, with no SIGSYS to catch"},
    {"SCMP_ACT_KILL", {SYSCALL_KILL}, "ends the whole task, not one thread"},
    {"SCMP_ACT_KILL_THREAD", {SYSCALL_KILL}, "ends the whole task, not one thread"},
    {"SCMP_ACT_KILL_PROCESS", {SYSCALL_KILL}, "ends the whole task, not one process"},
};

struct outcome_keys {
    const char *action, *errno_number, *errno_name;
};

/* Podman's profiles also give the errno as text, which then wins. */
static int read_errno(struct importer *importer, const json_t *object, struct outcome_keys keys,
                      int *out)
{
    uint64_t number = EPERM;
    const char *name = json_get_string(object, keys.errno_name);
    if (name && errno_value_of(name, out))
        return 0;
    if (field_number(object, keys.errno_number, &number, importer->err) < 0)
        return -1;
    if (!text_equal(name, "") && field_number(object, keys.errno_name, &number, importer->err) < 0)
        return error_set(importer->err, "'%s' must name an errno, such as EPERM", keys.errno_name);
    if (number > MAX_ERRNO)
        return error_set(importer->err, "an errno is at most %d", MAX_ERRNO);
    if (number == 0)
        import_note(importer, "changed", "errno 0 would feign success; such calls fail with EPERM");
    *out = number ? (int)number : EPERM;
    return 0;
}

static int read_outcome(struct importer *importer, const json_t *object, struct outcome_keys keys,
                        struct import_outcome *out)
{
    const char *name = json_get_string(object, keys.action);
    if (!name)
        return error_set(importer->err, "expected '%s', such as SCMP_ACT_ERRNO", keys.action);
    for (const struct action *action = actions; action < actions + COUNT_OF(actions); action++) {
        if (!text_equal(action->name, name))
            continue;
        if (action->difference)
            import_note(importer, "changed", "%s %s", name, action->difference);
        *out = action->outcome;
        return out->errno_value == EPERM ? read_errno(importer, object, keys, &out->errno_value)
                                         : 0;
    }
    return error_set(importer->err, "unknown action '%s'", name);
}

static int kernel_is_at_least(struct importer *importer, const json_t *version, bool *out)
{
    const char *text = json_string_value(version);
    if (!text || text[strspn(text, "0123456789.")] || !strchr(text, '.'))
        return error_set(importer->err, "'minKernel' must be a version, such as \"4.8\"");
    struct utsname host;
    if (uname(&host) < 0)
        return error_errno(importer->err, "cannot tell the kernel's version");
    *out = strverscmp(host.release, text) >= 0;
    import_note(importer, "changed", "minKernel %s is settled once: this machine's kernel is %s",
                text, *out ? "new enough" : "older");
    return 0;
}

/* An entry applies if all of its "includes" hold, and none of its "excludes". */
static int apply_filter(struct importer *importer, const json_t *entry, bool includes,
                        bool *applies)
{
    static const char *const known[] = {"arches", "caps", "minKernel", NULL};
    const json_t *filter = field(entry, includes ? "includes" : "excludes");
    const json_t *arches = NULL, *caps = NULL;
    if (!filter)
        return 0;
    if (fields_check(importer, filter, known) < 0 ||
        field_array(filter, "arches", JSON_STRING, &arches, importer->err) < 0 ||
        field_array(filter, "caps", JSON_STRING, &caps, importer->err) < 0)
        return error_context(importer->err, includes ? "includes" : "excludes");
    bool is_native = false, is_recent = includes;
    for (size_t i = 0; i < json_array_size(arches); i++)
        is_native |= text_equal(json_string_value(json_array_get(arches, i)), NATIVE_ARCH);
    const json_t *version = field(filter, "minKernel");
    if (version && kernel_is_at_least(importer, version, &is_recent) < 0)
        return -1;
    if (is_recent != includes || (json_array_size(arches) && is_native != includes))
        *applies = false;
    if (includes && json_array_size(caps)) {
        import_note(importer, "left out", "entries that need a capability, since tasks have none");
        *applies = false;
    }
    return 0;
}

static int add_rule(struct importer *importer, struct import_rule rule, const json_t *arguments)
{
    importer->highest_named = MAX(importer->highest_named, rule.call->number);
    int can_hold = import_arguments(importer, arguments, &rule);
    if (can_hold <= 0)
        return can_hold;
    if (rule.condition && ++importer->conditional_count > SYSCALL_CASE_CAP)
        return error_set(importer->err, "more rules with 'args' than the cap of %d",
                         SYSCALL_CASE_CAP);
    if (importer->rules.count == MAX_PROFILE_RULES)
        return error_set(importer->err, "more rules than the cap of %d", MAX_PROFILE_RULES);
    LIST_PUSH(importer->arena, importer->rules, rule);
    return 0;
}

static int read_entry(struct importer *importer, const json_t *entry, struct buffer *unknown)
{
    static const char *const known[] = {"name", "names",   "action",   "errnoRet", "errno",
                                        "args", "comment", "includes", "excludes", NULL};
    struct error *err = importer->err;
    if (fields_check(importer, entry, known) < 0)
        return -1;
    struct import_rule rule = {.comment = json_get_string(entry, "comment")};
    const json_t *names = NULL, *arguments = NULL;
    const char *only_name = json_get_string(entry, "name");
    bool applies = true, is_old = only_name && *only_name;
    if (field_array(entry, "names", JSON_STRING, &names, err) < 0 ||
        field_array(entry, "args", JSON_OBJECT, &arguments, err) < 0 ||
        read_outcome(importer, entry, (struct outcome_keys){"action", "errnoRet", "errno"},
                     &rule.outcome) < 0 ||
        apply_filter(importer, entry, true, &applies) < 0 ||
        apply_filter(importer, entry, false, &applies) < 0)
        return -1;
    if (is_old ? json_array_size(names) > 0 : !names && field(entry, "name") && !only_name)
        return error_set(err, "expected either a list of 'names' or one 'name'");
    if (!is_old && !names)
        import_note(importer, "left out", "entries that name no call");
    for (size_t i = 0; applies && i < (is_old ? 1 : json_array_size(names)); i++) {
        const char *name = is_old ? only_name : json_string_value(json_array_get(names, i));
        rule.call = syscall_by_name(name);
        if (!rule.call || rule.call->number < 0)
            buffer_printf(unknown, "%s%s", unknown->length ? ", " : "", name);
        else if (add_rule(importer, rule, arguments) < 0)
            return -1;
    }
    return 0;
}

static void note_settings(struct importer *importer, const json_t *profile)
{
    if (json_array_size(field(profile, "architectures")) ||
        json_array_size(field(profile, "archMap")))
        import_note(importer, "left out",
                    "architectures other than " NATIVE_ARCH ": their calls kill the process");
    if (json_array_size(field(profile, "flags")))
        import_note(importer, "left out", "the filter's flags");
    if (field(profile, "listenerPath") || field(profile, "listenerMetadata"))
        import_note(importer, "left out", "the listener");
    if (importer->fallback.errno_value != ENOSYS)
        import_note(importer, "changed",
                    "calls that sealcell does not know fail with ENOSYS, whatever the default");
}

/* The one grant beyond a profile: a policy needs the call, and it only ends the caller. */
static void allow_exit(struct importer *importer)
{
    const struct syscall *call = syscall_by_name("exit_group");
    if (importer->fallback.action == SYSCALL_ALLOW)
        return;
    LIST_EACH (rule, importer->rules)
        if (rule->call == call)
            return;
    LIST_PUSH(importer->arena, importer->rules, {call, {SYSCALL_ALLOW}});
    import_note(importer, "changed", "exit_group is allowed, since every task must be able to end");
}

int import_profile(struct importer *importer, const json_t *document)
{
    static const char *const known[] = {
        "defaultAction", "defaultErrnoRet", "defaultErrno", "architectures",    "archMap", "flags",
        "syscalls",      "comment",         "listenerPath", "listenerMetadata", NULL};
    const json_t *profile = document, *entries = NULL;
    if (field(document, "ociVersion") || field(document, "linux")) {
        profile = field(field(document, "linux"), "seccomp");
        if (!profile)
            return error_set(importer->err, "this OCI configuration has no 'linux.seccomp'");
        import_note(importer, "left out", "all of the OCI configuration but linux.seccomp");
    }
    const struct outcome_keys keys = {"defaultAction", "defaultErrnoRet", "defaultErrno"};
    if (fields_check(importer, profile, known) < 0 ||
        read_outcome(importer, profile, keys, &importer->fallback) < 0 ||
        field_array(profile, "syscalls", JSON_OBJECT, &entries, importer->err) < 0)
        return -1;
    note_settings(importer, profile);
    AUTO_BUFFER struct buffer unknown = {0};
    for (size_t i = 0; i < json_array_size(entries); i++)
        if (read_entry(importer, json_array_get(entries, i), &unknown) < 0)
            return error_context(importer->err, "syscalls[%zu]", i);
    allow_exit(importer);
    if (unknown.length)
        import_note(importer, "left out",
                    "names that sealcell does not know on " NATIVE_ARCH ": %s", unknown.data);
    return 0;
}
