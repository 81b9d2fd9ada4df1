#include "backends/guest/protocol/guest_config.h"

#include <string.h>

#include "base/ipc/wire.h"

enum {
    GUEST_CONFIG_VERSION = 1
};

static void move_target(struct wire *wire, struct plan_target *target)
{
    WIRE_TEXT(wire, target->backend);
    WIRE_RANGE(wire, target->isolation, 0, ISOLATION_MICROVM);
    WIRE_NUMBER(wire, target->namespaces);
    WIRE_NUMBER(wire, target->rootfs);
    WIRE_NUMBER(wire, target->own_uid);
    WIRE_NUMBER(wire, target->idmap);
    WIRE_NUMBER(wire, target->landlock_abi);
    WIRE_NUMBER(wire, target->seccomp_listener);
    for (size_t role = 0; role < CGROUP_ROLE_COUNT; role++)
        WIRE_RANGE(wire, target->cgroup_version[role], 0, 2);
    const char *root = wire_text(wire, target->image ? target->image->root : NULL);
    if (wire->out || !root)
        return;
    struct image *image = arena_alloc(wire->arena, sizeof *image);
    *image = (struct image){.root = root, .dir = -1};
    target->image = image;
}

static void move_texts(struct wire *wire, string_list *texts)
{
    WIRE_LIST(wire, *texts);
    LIST_EACH (text, *texts) {
        WIRE_TEXT(wire, *text);
        wire->failed |= !*text;
    }
}

static void move_files(struct wire *wire, struct plan *plan)
{
    WIRE_RANGE(wire, plan->disk, 0, DISK_IMAGE);
    WIRE_NUMBER(wire, plan->guest_disk.exists);
    WIRE_NUMBER(wire, plan->guest_disk.exempt_bytes);
    WIRE_NUMBER(wire, plan->guest_disk.exempt_files);
    move_texts(wire, &plan->guest_disk.dirs);
    move_texts(wire, &plan->readonly_patterns);
    WIRE_TEXT(wire, plan->workspace_also_at);
    WIRE_TEXT(wire, plan->project);
    WIRE_TEXT(wire, plan->home.path);
    WIRE_LIST(wire, plan->mounts);
    LIST_EACH (op, plan->mounts) {
        WIRE_RANGE(wire, op->kind, 0, MOUNT_DIR);
        WIRE_TEXT(wire, op->target);
        WIRE_TEXT(wire, op->source);
        WIRE_NUMBER(wire, op->rights);
        WIRE_NUMBER(wire, op->is_dir);
        WIRE_NUMBER(wire, op->is_from_policy);
        WIRE_NUMBER(wire, op->is_from_image);
        WIRE_NUMBER(wire, op->target_exists);
        WIRE_NUMBER(wire, op->may_vanish);
        wire->failed |= !op->target || *op->target != '/';
    }
    WIRE_LIST(wire, plan->landlock);
    LIST_EACH (rule, plan->landlock) {
        WIRE_TEXT(wire, rule->path);
        WIRE_RANGE(wire, rule->place, 0, PLACE_TMP);
        WIRE_NUMBER(wire, rule->rights);
        WIRE_NUMBER(wire, rule->is_dir);
        WIRE_NUMBER(wire, rule->is_optional);
    }
}

static void move_network(struct wire *wire, struct plan_network *network)
{
    WIRE_NUMBER(wire, network->is_on);
    WIRE_LIST(wire, network->literals);
    LIST_EACH (literal, network->literals)
        WIRE_NUMBER(wire, *literal);
    WIRE_LIST(wire, network->open_ports);
    LIST_EACH (port, network->open_ports)
        WIRE_NUMBER(wire, *port);
    WIRE_LIST(wire, network->listeners);
    LIST_EACH (listener, network->listeners) {
        WIRE_NUMBER(wire, listener->address);
        WIRE_NUMBER(wire, listener->port);
    }
}

static const struct condition *move_condition(struct wire *wire, const struct condition *given,
                                              unsigned depth)
{
    struct condition node = given ? *given : (struct condition){0};
    wire->failed |= depth > MAX_CONDITION_TERMS;
    WIRE_RANGE(wire, node.kind, 0, CONDITION_OR);
    if (node.kind == CONDITION_COMPARE) {
        WIRE_RANGE(wire, node.argument, 0, 5);
        WIRE_RANGE(wire, node.comparison, 0, COMPARE_GE);
        WIRE_NUMBER(wire, node.mask);
        WIRE_NUMBER(wire, node.value);
    } else {
        node.left = move_condition(wire, node.left, depth + 1);
        node.right = move_condition(wire, node.right, depth + 1);
    }
    return wire->out ? given : memcpy(arena_alloc(wire->arena, sizeof node), &node, sizeof node);
}

static void move_syscalls(struct wire *wire, struct plan *plan)
{
    WIRE_LIST(wire, plan->syscalls);
    LIST_EACH (rule, plan->syscalls) {
        WIRE_RANGE(wire, rule->action, 0, SYSCALL_KILL);
        WIRE_TEXT(wire, rule->name);
        WIRE_NUMBER(wire, rule->errno_value);
        if (wire_number(wire, rule->condition != NULL, 0, 1))
            WIRE_SET(wire, rule->condition, move_condition(wire, rule->condition, 0));
        wire->failed |= !rule->name;
    }
    WIRE_RANGE(wire, plan->first_guard, 0, (int64_t)plan->syscalls.count);
    struct syscall_program *program = &plan->seccomp;
    WIRE_RANGE(wire, program->count, 0, BPF_MAXINSNS);
    WIRE_SET(wire, program->instructions,
             wire_bytes(wire, program->instructions, program->count * sizeof(struct sock_filter)));
}

static void move_limits(struct wire *wire, struct plan *plan)
{
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++) {
        WIRE_NUMBER(wire, plan->limits[id].set);
        WIRE_NUMBER(wire, plan->limits[id].value);
    }
    WIRE_LIST(wire, plan->cgroup);
    LIST_EACH (setting, plan->cgroup) {
        WIRE_RANGE(wire, setting->role, 0, CGROUP_ROLE_COUNT - 1);
        WIRE_TEXT(wire, setting->file);
        WIRE_TEXT(wire, setting->value);
        WIRE_NUMBER(wire, setting->limits_swap);
        wire->failed |= !setting->file || !setting->value;
    }
    WIRE_NUMBER(wire, plan->cpu_affinity);
    WIRE_LIST(wire, plan->rlimits);
    LIST_EACH (setting, plan->rlimits) {
        WIRE_NUMBER(wire, setting->resource);
        WIRE_TEXT(wire, setting->name);
        WIRE_NUMBER(wire, setting->value);
        wire->failed |= !setting->name;
    }
}

/* Returns the words that were read, with a NULL after them. */
static char **move_words(struct wire *wire, char *const *words)
{
    size_t count = 0;
    while (words && words[count])
        count++;
    count = wire_count(wire, count);
    char **read = wire->out ? NULL : arena_alloc(wire->arena, (count + 1) * sizeof *read);
    for (size_t i = 0; i < count; i++) {
        const char *word = wire_text(wire, words ? words[i] : NULL);
        wire->failed |= !word;
        if (read && word)
            read[i] = arena_strdup(wire->arena, word);
    }
    return read;
}

static void move_streams(struct wire *wire, struct sandbox_spec *spec)
{
    for (size_t i = 0; i < COUNT_OF(spec->stdio); i++)
        WIRE_SET(wire, spec->stdio[i], (int)wire_number(wire, spec->stdio[i] < 0 ? -1 : 0, -1, 0));
    const struct termios *modes = wire_bytes(wire, &spec->terminal_modes, sizeof *modes);
    const struct winsize *size = wire_bytes(wire, &spec->terminal_size, sizeof *size);
    if (modes && size) {
        WIRE_SET(wire, spec->terminal_modes, *modes);
        WIRE_SET(wire, spec->terminal_size, *size);
    }
}

static void move_guest_config(struct wire *wire, struct sandbox_spec *spec, struct plan *plan)
{
    wire_number(wire, GUEST_CONFIG_VERSION, GUEST_CONFIG_VERSION, GUEST_CONFIG_VERSION);
    move_target(wire, &plan->target);
    move_files(wire, plan);
    move_network(wire, &plan->network);
    move_syscalls(wire, plan);
    move_limits(wire, plan);
    WIRE_NUMBER(wire, plan->appears_as_root);
    WIRE_NUMBER(wire, plan->is_cell);
    WIRE_NUMBER(wire, plan->survives_oom);
    WIRE_TEXT(wire, spec->id);
    WIRE_TEXT(wire, spec->cwd);
    WIRE_SET(wire, spec->argv, move_words(wire, spec->argv));
    WIRE_SET(wire, spec->environment, move_words(wire, spec->environment));
    wire->failed |= !spec->id || !spec->cwd;
    move_streams(wire, spec);
    WIRE_LIST(wire, spec->files);
    LIST_EACH (file, spec->files) {
        WIRE_TEXT(wire, file->name);
        WIRE_SET(wire, file->length, wire_count(wire, file->length));
        WIRE_SET(wire, file->bytes, wire_bytes(wire, file->bytes, file->length));
    }
}

void guest_config_encode(const struct sandbox_spec *spec, struct buffer *out)
{
    struct sandbox_spec spec_copy = *spec;
    struct plan plan_copy = *spec->plan;
    move_guest_config(&(struct wire){.out = out}, &spec_copy, &plan_copy);
}

int guest_config_decode(struct arena *arena, const void *bytes, size_t length,
                        struct sandbox_spec *out, struct error *err)
{
    struct plan *plan = arena_alloc(arena, sizeof *plan);
    *plan = (struct plan){.arena = arena, .target.cache_dir = -1};
    *out = (struct sandbox_spec){.plan = plan, .egress_listeners = -1, .interrupt = -1};
    struct wire wire = {.next = bytes, .left = length, .arena = arena};
    move_guest_config(&wire, out, plan);
    if (!wire_was_read_whole(&wire))
        return error_set(
            err, "the guest's configuration is damaged, or from another version of sealcell");
    return 0;
}
