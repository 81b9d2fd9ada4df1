#include "backends/microvm/machine.h"

#include <stdlib.h>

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
    if (machine->disk)
        LIST_PUSH(arena, *words, machine->disk);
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
                            numbers[6],
                            words[NUMBER_COUNT + 1]};
    return 0;
}
