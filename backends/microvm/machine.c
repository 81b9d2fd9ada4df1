#include "backends/microvm/machine.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/fs/fd.h"

enum {
    NUMBER_COUNT = 7
};

void machine_to_words(struct arena *arena, const struct machine *machine, string_list *words)
{
    const long numbers[NUMBER_COUNT] = {machine->uses_kvm,  machine->memory_mib, machine->cpus,
                                        machine->timeout_s, machine->initrd,     machine->memory,
                                        machine->state};
    LIST_PUSH(arena, *words, machine->program);
    for (size_t i = 0; i < NUMBER_COUNT; i++)
        LIST_PUSH(arena, *words, arena_printf(arena, "%ld", numbers[i]));
}

int machine_from_words(char *const *words, struct machine *out, struct error *err)
{
    int numbers[NUMBER_COUNT];
    for (size_t i = 0; i < NUMBER_COUNT; i++) {
        if (!words[i] || !words[i + 1])
            return error_set(err, "the relay was told too little about its machine");
        numbers[i] = (int)strtol(words[i + 1], NULL, 10);
    }
    *out = (struct machine){words[0],
                            numbers[0] != 0,
                            (unsigned)numbers[1],
                            (unsigned)numbers[2],
                            (unsigned)numbers[3],
                            numbers[4],
                            numbers[5],
                            numbers[6]};
    return 0;
}

/* On x86, BogoMIPS is twice the rate of the time-stamp counter, whatever the present speed. */
static long host_clock_khz(void)
{
    char first_cpu[8192] = "";
    file_read_small(AT_FDCWD, "/proc/cpuinfo", first_cpu, sizeof first_cpu);
    const char *line = strstr(first_cpu, "\nbogomips");
    const char *value = line ? strchr(line, ':') : NULL;
    return value ? (long)(strtod(value + 1, NULL) * 500) : 1000000;
}

const char *machine_kernel_arguments(struct arena *arena, const struct machine *machine)
{
    /* An emulated kernel often hangs while it measures its clock, and takes pauses for faults. */
    const char *timing = machine->uses_kvm
                             ? ""
                             : arena_printf(arena, "tsc_early_khz=%ld tsc=reliable no_timer_check",
                                            host_clock_khz());
    return arena_printf(arena,
                        "console=ttyS0 loglevel=1 oops=panic panic=-1 reboot=t nowatchdog "
                        "cryptomgr.notests swiotlb=noforce %s rdinit=/sealcell-agent -- linux",
                        timing);
}
