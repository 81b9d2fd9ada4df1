/* Templates: snapshots of machines that have booted, but have received no task's data. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "backends/microvm/microvm.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/ipc/spawn.h"

enum {
    MAX_TEMPLATES = 16
};

struct recipe {
    const struct microvm *vm;
    struct machine machine;
    const char *root;
    int interrupt;
};

static int create_file(struct arena *arena, const char *dir, const char *seen_as)
{
    return open(path_join(arena, dir, path_basename(seen_as)),
                O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

static int boot_and_save(void *context, const char *path, json_t *details, struct error *err)
{
    (void)details;
    struct recipe *recipe = context;
    struct arena *arena = recipe->vm->arena;
    AUTO_FD int memory = create_file(arena, path, MACHINE_SAVED_MEMORY);
    AUTO_FD int state = create_file(arena, path, MACHINE_SAVED_STATE);
    if (memory < 0 || state < 0 || ftruncate(memory, (off_t)recipe->machine.memory_mib << 20) < 0)
        return error_errno(err, "cannot make a snapshot's files in %s", path);
    recipe->machine.memory = fd_take(&memory);
    recipe->machine.state = fd_take(&state);
    return microvm_run_monitor_job(recipe->vm, &recipe->machine, recipe->root, recipe->interrupt,
                                   err);
}

int microvm_open_template(struct microvm *vm, const struct machine *machine, const char *root,
                          int interrupt, struct error *err)
{
    struct arena *arena = vm->arena;
    struct cache_dir templates;
    /* The relay decides what devices a machine has. */
    const char *relay = spawn_find_helper(arena, "sealcell-relay", err);
    if (!relay || cache_dir_open(arena, CACHE_DIR_TEMPLATES, MAX_TEMPLATES, &templates, err) < 0)
        return -1;
    const char *inputs =
        arena_printf(arena, "%s\n%s\n%s\n%s\n%d %u %u %d", path_basename(vm->guest.path),
                     cache_file_identity(arena, path_join(arena, root, PART_ROOT)),
                     cache_file_identity(arena, vm->agent), cache_file_identity(arena, relay),
                     machine->uses_kvm, machine->memory_mib, machine->cpus, machine->disk != NULL);
    struct recipe recipe = {vm, *machine, root, interrupt};
    if (cache_dir_obtain(&templates, microvm_key(vm, inputs), boot_and_save, &recipe, interrupt,
                         &vm->template, err) == 0)
        return 0;
    return error_context(err, err->errnum == EBADMSG ? "cannot restore the guest's snapshot"
                                                     : "cannot make the guest's snapshot");
}
