#include "compiler/seccomp/table.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "compiler/seccomp/list.h"

static const struct {
    char name[12];
    uint32_t bit;
} groups[] = {
    {"@aio", IN_AIO},
    {"@bpf", IN_BPF},
    {"@chown", IN_CHOWN},
    {"@clock", IN_CLOCK},
    {"@debug", IN_DEBUG},
    {"@default", IN_DEFAULT},
    {"@handle", IN_HANDLE},
    {"@io_uring", IN_IO_URING},
    {"@ipc", IN_IPC},
    {"@keyring", IN_KEYRING},
    {"@module", IN_MODULE},
    {"@mount", IN_MOUNT},
    {"@namespace", IN_NAMESPACE},
    {"@network", IN_NETWORK},
    {"@numa", IN_NUMA},
    {"@obsolete", IN_OBSOLETE},
    {"@privileged", IN_PRIVILEGED},
    {"@raw_io", IN_RAW_IO},
    {"@reboot", IN_REBOOT},
    {"@setuid", IN_SETUID},
    {"@swap", IN_SWAP},
};

static int compare_name(const void *name, const void *call)
{
    return strcmp(name, ((const struct syscall *)call)->name);
}

const struct syscall *syscall_by_name(const char *name)
{
    return bsearch(name, syscall_list, syscall_list_count, sizeof *syscall_list, compare_name);
}

const struct syscall *syscall_by_number(int number)
{
    for (size_t i = 0; number >= 0 && i < syscall_list_count; i++)
        if (syscall_list[i].number == number)
            return &syscall_list[i];
    return NULL;
}

unsigned syscall_argument_count(const struct syscall *call)
{
    return (unsigned)strlen(call->widths);
}

unsigned syscall_argument_bits(const struct syscall *call, unsigned argument)
{
    if (argument >= syscall_argument_count(call))
        return 64;
    return 8 * (unsigned)(call->widths[argument] - '0');
}

struct syscall_set syscall_set_named(const char *name)
{
    for (size_t i = 0; name[0] == '@' && i < COUNT_OF(groups); i++)
        if (strcmp(groups[i].name, name) == 0)
            return (struct syscall_set){.group = groups[i].bit};
    return (struct syscall_set){.call = syscall_by_name(name)};
}

bool syscall_set_has(struct syscall_set set, const struct syscall *call)
{
    return set.call == call || (set.group & call->groups) != 0;
}

const struct syscall *syscall_set_next(struct syscall_set set, const struct syscall *previous)
{
    if (set.call)
        return !previous && set.call->number >= 0 ? set.call : NULL;
    const struct syscall *end = syscall_list + syscall_list_count;
    for (const struct syscall *call = previous ? previous + 1 : syscall_list; call < end; call++)
        if ((call->groups & set.group) && call->number >= 0)
            return call;
    return NULL;
}

const char *syscall_group_name(size_t index)
{
    return index < COUNT_OF(groups) ? groups[index].name : NULL;
}

bool syscall_name_is_known(const char *name)
{
    struct syscall_set set = syscall_set_named(name);
    return set.call || set.group;
}

void syscall_name_suggest(struct suggestion *suggestion)
{
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        suggestion_offer(suggestion, groups[i].name);
    for (size_t i = 0; i < syscall_list_count; i++)
        suggestion_offer(suggestion, syscall_list[i].name);
}

const char *syscall_name_of(int number)
{
    const struct syscall *call = syscall_by_number(number);
    return call ? call->name : NULL;
}
