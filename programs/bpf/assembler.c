#include "programs/bpf/assembler.h"

#include <stdlib.h>

void emit(struct program *program, int opcode, int to, int from, int offset, int32_t constant)
{
    if (program->length == MAX_PROGRAM_LENGTH)
        abort();
    program->code[program->length++] = (struct bpf_insn){
        (uint8_t)opcode, (unsigned)to & 0xfU, (unsigned)from & 0xfU, (int16_t)offset, constant};
}

void jump_if(struct program *program, int comparison, int reg, uint32_t constant, enum label label)
{
    emit(program, BPF_JMP32 | comparison | BPF_K, reg, 0, 0, (int32_t)constant);
    program->targets[program->length - 1] = (uint8_t)(label + 1);
}

void place(struct program *program, enum label label)
{
    for (size_t i = 0; i < program->length; i++)
        if (program->targets[i] == label + 1)
            program->code[i].off = (int16_t)(program->length - i - 1);
}

void finish_with(struct program *program, int verdict)
{
    SET(program, BPF_REG_0, verdict);
    emit(program, BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
}
