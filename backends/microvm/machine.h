/*
 * A virtual machine, whichever monitor runs it. The supervisor describes it in words, and the relay
 * reads them. It has a console, a read-only disk for its root, perhaps a writable disk, the devices
 * of its channel, and no other. It has *booted* once the guest has opened its end of the mux.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/memory.h"
#include "compiler/plan/guest.h"

#define TIMEOUT_VARIABLE "SEALCELL_BOOT_SECONDS"

/* What the relay calls driver.c. Its arguments are a monitor's name, then the machine's words. */
#define MACHINE_DRIVER "machine"

/* In the jail. */
#define MACHINE_KERNEL "/monitor/kernel" /* a bzImage */
#define MACHINE_ROOT "/monitor/root.erofs"
#define MACHINE_SAVED_MEMORY "/monitor/memory"
#define MACHINE_SAVED_STATE "/monitor/state"
#define MACHINE_DISK JAIL_IMAGE_DIR "/disk"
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
    /*
     * The path in the jail of a raw image that is the guest's /dev/vdb, or NULL. A restored guest
     * believes that device to be larger than any image, and gets an I/O error past the image's end.
     */
    const char *disk;
};

void machine_to_words(struct arena *arena, const struct machine *machine, string_list *words);
int machine_from_words(char *const *words, struct machine *out, struct error *err);

/* A machine while the relay brings it up. The relay closes its descriptors, and ends `pid`. */
struct machine_run {
    struct arena *arena;
    struct machine machine; /* its `disk` is now a path that is the same for every clone */
    const char *kernel_arguments;
    int log;              /* for the console, and the monitor's own output */
    uint64_t deadline_ms; /* past it, each step fails with ETIMEDOUT */

    /* The monitor's steps set these. */
    pid_t pid;
    int mux;       /* the relay's end */
    int ring;      /* the file of the mux's ring, if the channel has one */
    void *control; /* how the steps talk to the monitor */
};

/* All that differs between monitors. monitors.c lists them. */
struct machine_monitor {
    const char *name;  /* as an operator chooses it */
    const char *title; /* for messages and the record */

    const char *variable;       /* that names its program */
    const char *program;        /* else this, in /usr/local/bin or /usr/bin */
    const char *install_remedy; /* if that is missing */
    const char *version_prefix; /* what `--version` prints before the version */

    const char *channel;   /* the device for the mux: see channel.h */
    const char *syscalls;  /* those that it needs beyond the relay's */
    unsigned overhead_mib; /* its memory, beyond the guest's */
    unsigned max_threads, max_cpus;
    bool can_emulate; /* else it needs KVM */

    /*
     * The steps run in the relay: `launch`, then `boot` or `restore`, and `save` after a boot for a
     * template. `boot` and `restore` return with `mux` set, once the guest is running.
     */
    int (*launch)(struct machine_run *run, struct error *err);
    int (*boot)(struct machine_run *run, struct error *err);
    int (*restore)(struct machine_run *run, struct error *err);
    int (*save)(struct machine_run *run, struct error *err);
    /* Last, if `control` was set. Nothing can reconfigure the machine afterwards. */
    void (*close_control)(struct machine_run *run);
};
