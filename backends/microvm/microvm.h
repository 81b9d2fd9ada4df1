/* What the microvm backend's files share. */
#pragma once

#include "backends/guest/guest.h"
#include "backends/microvm/monitors.h"
#include "backends/microvm/parts.h"

struct microvm {
    struct arena *arena;
    struct backend_host *host;
    const struct machine_monitor *monitor;
    const char *program, *agent;
    bool uses_kvm, uses_snapshots;
    unsigned chosen_timeout_s; /* 0 unless the operator chose one */
    string_list module_dirs;   /* of the guest's, those that this monitor's machines load */
    struct cache_entry guest, image_root, template;
};

/* How to launch a machine, whose descriptors the launch takes. `root` is a folder with an erofs. */
void microvm_describe(const struct microvm *vm, const struct machine *machine, const char *root,
                      struct monitor_launch *out);
/* Sets `module_dirs`. Fails if the guest lacks a driver for the monitor's channel. */
int microvm_find_modules(struct microvm *vm, struct error *err);
/* Gives the machine its first files. */
int microvm_add_initrd(const struct microvm *vm, struct machine *machine, struct error *err);
/* Boots it without a task, and saves it if it has a `state`. Takes its descriptors. */
int microvm_run_monitor_job(const struct microvm *vm, struct machine *machine, const char *root,
                            int interrupt, struct error *err);
/* A name in the cache for what depends on `inputs`, the monitor, and this boot of the host. */
const char *microvm_key(const struct microvm *vm, const char *inputs);

/* Questions about this host that are slow to ask, so their answers are cached. */
const char *microvm_monitor_version(const struct microvm *vm, struct error *err);
/* Sets `why_not` to NULL if a guest boots under KVM. */
int microvm_try_kvm(const struct microvm *vm, const char **why_not, struct error *err);

/* Opens `vm->template`, a snapshot of such a machine, which a first use makes. */
int microvm_open_template(struct microvm *vm, const struct machine *machine, const char *root,
                          int interrupt, struct error *err);
