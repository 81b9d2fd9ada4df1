/* A plan as JSON, for `policy compile` and the audit records. */
#include "compiler/network/destination.h"
#include "compiler/plan/guest.h"

static const char *const mount_kind_names[] = {
    [MOUNT_MASK] = "mask",     [MOUNT_COVER] = "cover",       [MOUNT_BIND] = "bind",
    [MOUNT_PIN] = "pin",       [MOUNT_OWN] = "own",           [MOUNT_PROC] = "proc",
    [MOUNT_DEVPTS] = "devpts", [MOUNT_FILE] = "file",         [MOUNT_SYMLINK] = "symlink",
    [MOUNT_DIR] = "folder",    [MOUNT_WHITEOUT] = "whiteout", [MOUNT_SCRATCH] = "scratch",
    [MOUNT_DEVICE] = "device", [MOUNT_CGROUP] = "cgroup",     [MOUNT_WORKSPACE] = "workspace",
};

static json_t *rights_json(unsigned rights)
{
    static const char *const names[] = {"list", "read", "exec", "write", "device"};
    json_t *list = json_array();
    for (size_t bit = 0; bit < COUNT_OF(names); bit++)
        if (rights & (1U << bit))
            json_array_append_new(list, json_string(names[bit]));
    return list;
}

static json_t *place_json(struct span span)
{
    return span.source ? json_pack("{s:o, s:i}", "file", json_message(span.source->name), "line",
                                   (int)span.line)
                       : json_null();
}

static json_t *enforcement_json(const struct plan *plan, bool with_places)
{
    json_t *list = json_array();
    LIST_EACH (entry, plan->enforcement)
        json_array_append_new(list, json_pack("{s:o, s:s, s:o*}", "rule", json_message(entry->rule),
                                              "mechanism", entry->mechanism, "source",
                                              with_places ? place_json(entry->span) : NULL));
    return list;
}

json_t *plan_enforcement_json(const struct plan *plan)
{
    return enforcement_json(plan, false);
}

json_t *plan_policy_json(const struct plan *plan)
{
    json_t *weakened = json_array();
    LIST_EACH (weakening, plan->weakened)
        json_array_append_new(weakened,
                              json_pack("{s:o, s:o}", "rule", json_message(weakening->rule),
                                        "reason", json_message(weakening->reason)));
    return json_pack("{s:o, s:s, s:o}", "name", json_message(plan->policy->name), "sha256",
                     plan->policy->sha256, "weakened", weakened);
}

void plan_describe_system(const struct plan *plan, json_t *object)
{
    if (plan->policy->image)
        json_object_set_new(object, "image", image_to_json(plan->target.image));
    if (plan->target.guest)
        json_object_set_new(object, "guest", plan_guest_json(plan));
}

static json_t *mounts_json(const struct plan *plan)
{
    json_t *list = json_array();
    LIST_EACH (op, plan->mounts)
        json_array_append_new(
            list, json_pack("{s:s, s:o, s:o, s:o, s:b}", "kind", mount_kind_names[op->kind],
                            "target", json_message(op->target), "source", json_message(op->source),
                            "rights", rights_json(op->rights), "idmapped", op->idmap != NULL));
    return list;
}

static json_t *landlock_json(const struct plan *plan)
{
    static const char *const places[] = {
        [PLACE_WORKSPACE] = "$SEALCELL_WORKSPACE", [PLACE_TMP] = "$TMPDIR"};
    json_t *rules = json_array();
    LIST_EACH (rule, plan->landlock)
        json_array_append_new(rules,
                              json_pack("{s:o, s:o}", "path",
                                        json_message(rule->path ? rule->path : places[rule->place]),
                                        "rights", rights_json(rule->rights)));
    return json_pack("{s:i, s:o}", "abi", plan->target.landlock_abi, "rules", rules);
}

static json_t *seccomp_json(const struct plan *plan)
{
    json_t *rules = json_array();
    LIST_EACH (rule, plan->syscalls) {
        AUTO_BUFFER struct buffer text = {0};
        syscall_rule_format(rule, &text);
        json_array_append_new(rules, json_pack("{s:s, s:o}", "rule", buffer_text(&text), "source",
                                               place_json(rule->span)));
    }
    return json_pack("{s:o, s:I, s:o}", "rules", rules, "instructions",
                     (json_int_t)plan->seccomp.count, "program",
                     json_base64(plan->seccomp.instructions,
                                 plan->seccomp.count * sizeof *plan->seccomp.instructions));
}

static json_t *network_json(const struct plan *plan)
{
    json_t *rules = json_array();
    LIST_EACH (rule, plan->policy->network) {
        AUTO_BUFFER struct buffer text = {0};
        network_rule_format(rule, &text);
        json_array_append_new(
            rules, json_pack("{s:s, s:s, s:s, s:o?, s:s?, s:s?, s:o}", "rule", text.data, "action",
                             rule->is_denial ? "deny" : "allow", "host", rule->host, "port",
                             rule->port ? json_integer(rule->port) : NULL, "at", rule->at, "method",
                             rule->method, "source", place_json(rule->span)));
    }
    return json_pack("{s:s, s:o}", "mode", plan->network.is_on ? "policy" : "none", "rules", rules);
}

static json_t *settings_json(const struct plan *plan)
{
    json_t *cgroup = json_object();
    json_t *rlimits = json_object();
    LIST_EACH (setting, plan->cgroup)
        json_object_set_new(cgroup, setting->file, json_string(setting->value));
    LIST_EACH (setting, plan->rlimits)
        json_object_set_new(rlimits, setting->name, json_integer((json_int_t)setting->value));
    return json_pack("{s:o, s:o}", "cgroup", cgroup, "rlimits", rlimits);
}

json_t *plan_to_json(const struct plan *plan)
{
    json_t *json =
        json_pack("{s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "backend", plan->target.backend,
                  "policy", plan_policy_json(plan), "enforcement", enforcement_json(plan, true),
                  "limits", limits_to_json(plan->limits), "mounts", mounts_json(plan), "landlock",
                  landlock_json(plan), "seccomp", seccomp_json(plan), "network", network_json(plan),
                  "snapshot", json_loads(plan->policy->snapshot, 0, NULL));
    json_object_update_new(json, settings_json(plan));
    plan_describe_system(plan, json);
    return json;
}
