/*
 * A virtual machine, whichever monitor runs it. The supervisor describes it in words, and the
 * monitor's half in the relay reads them. It has a console, one read-only disk, one virtio-serial
 * port for the mux, and no other device. It has *booted* once the guest opens that port.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/memory.h"

/* In the jail. */
#define MACHINE_KERNEL "/monitor/kernel"
#define MACHINE_ROOT "/monitor/root.erofs"
#define MACHINE_SAVED_MEMORY "/monitor/memory"
#define MACHINE_SAVED_STATE "/monitor/state"
#define KVM_DEVICE "/dev/kvm"

/*
 * With `initrd` it boots, and a monitor job then saves it to `memory` and `state` if it has them.
 * Without, it is restored from the saved files, which are on read-only mounts.
 */
struct machine {
    const char *program;
    bool uses_kvm;
    unsigned memory_mib, cpus;
    unsigned timeout_s;        /* for booting, or for being restored */
    int initrd, memory, state; /* each may be -1 */
};

void machine_to_words(struct arena *arena, const struct machine *machine, string_list *words);
int machine_from_words(char *const *words, struct machine *out, struct error *err);
/* The guest kernel's command line. */
const char *machine_kernel_arguments(struct arena *arena, const struct machine *machine);

/* The supervisor's half of a monitor; `struct monitor` is the relay's. */
struct machine_monitor {
    const char *name;
    const char *(*find_program)(struct arena *arena, struct error *err);
    const char *(*ask_version)(struct arena *arena, const char *program, struct error *err);
    const char *syscalls;  /* those that it needs beyond the relay's */
    unsigned overhead_mib; /* its memory, beyond the guest's */
    unsigned max_threads;
};

extern const struct machine_monitor qemu_machine_monitor;
