/* Questions about this host that are slow to ask. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "backends/microvm/microvm.h"
#include "base/clock.h"

enum {
    SELFTEST_MEMORY_MIB = 256,
    SELFTEST_TIMEOUT_S = 15,
    /* A failure that is quicker than this may be transient, and is cheap to repeat. */
    WORTH_REMEMBERING_MS = 500
};

struct host_question {
    const struct microvm *vm;
    struct machine machine;
    bool failed_quickly;
};

static int recall(struct host_question *question, const char *words, cache_dir_maker *ask,
                  const char **out, struct error *err)
{
    const struct microvm *vm = question->vm;
    struct cache_dir answers;
    AUTO_CACHE_ENTRY struct cache_entry entry = CACHE_ENTRY_NONE;
    if (cache_dir_open(vm->arena, CACHE_DIR_PROBES, CACHE_MAX_PROBES, &answers, err) < 0 ||
        cache_dir_obtain(&answers, microvm_key(vm, words), ask, question, -1, &entry, err) < 0)
        return -1;
    const char *answer = json_get_string(entry.details, "answer");
    *out = answer ? arena_strdup(vm->arena, answer) : NULL;
    return 0;
}

static int ask_version(void *context, const char *path, json_t *details, struct error *err)
{
    (void)path;
    const struct microvm *vm = ((const struct host_question *)context)->vm;
    const char *version = machine_monitor_ask_version(vm->arena, vm->monitor, vm->program, err);
    return version ? json_object_set_new(details, "answer", json_message(version)) : -1;
}

const char *microvm_monitor_version(const struct microvm *vm, struct error *err)
{
    const char *version;
    if (recall(&(struct host_question){vm}, "version", ask_version, &version, err) < 0)
        return NULL;
    return version ? version : vm->monitor->name;
}

/* Some hosts offer a /dev/kvm under which a guest never finishes booting, so only a boot tells. */
static int boot_under_kvm(void *context, const char *path, json_t *details, struct error *err)
{
    (void)path;
    struct host_question *question = context;
    const struct microvm *vm = question->vm;
    uint64_t began = clock_now_ms();
    if (microvm_run_monitor_job(vm, &question->machine, vm->guest.path, -1, err) == 0)
        return 0;
    /* The log's first line is enough here; a dump of registers may follow it. */
    char *second_line = strstr(err->message, " | ");
    if (second_line)
        *second_line = '\0';
    if (vm->monitor->can_emulate)
        error_context(err, "KVM does not work here");
    question->failed_quickly = clock_now_ms() - began < WORTH_REMEMBERING_MS;
    return question->failed_quickly
               ? -1
               : json_object_set_new(details, "answer", json_message(err->message));
}

int microvm_try_kvm(const struct microvm *vm, const char **why_not, struct error *err)
{
    unsigned timeout_s = vm->chosen_timeout_s ? vm->chosen_timeout_s : SELFTEST_TIMEOUT_S;
    struct host_question question = {
        vm, {vm->program, true, SELFTEST_MEMORY_MIB, 1, timeout_s, -1, -1, -1}};
    const char *words =
        arena_printf(vm->arena, "kvm %s %u %s", json_get_string(vm->guest.details, "kernel_digest"),
                     timeout_s, cache_file_identity(vm->arena, KVM_DEVICE));
    if (faccessat(AT_FDCWD, KVM_DEVICE, R_OK | W_OK, AT_EACCESS) < 0)
        error_errno(err, "cannot use " KVM_DEVICE);
    else if (recall(&question, words, boot_under_kvm, why_not, err) == 0)
        return 0;
    else if (!question.failed_quickly)
        return -1;
    *why_not = arena_strdup(vm->arena, err->message);
    return 0;
}
