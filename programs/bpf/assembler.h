/* Enough of an eBPF assembler for a few short programs, so that the build needs no BPF compiler. */
#pragma once

#include <linux/bpf.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MAX_PROGRAM_LENGTH = 96
};

/* Every jump goes forward, to one of these. */
enum label {
    DENY,
    DATAGRAM
};

struct program {
    struct bpf_insn code[MAX_PROGRAM_LENGTH];
    size_t length;
    uint8_t targets[MAX_PROGRAM_LENGTH]; /* for each jump, its label + 1 */
};

void emit(struct program *program, int opcode, int to, int from, int offset, int32_t constant);
/* Compares a register's low 32 bits with a constant. */
void jump_if(struct program *program, int comparison, int reg, uint32_t constant, enum label label);
void place(struct program *program, enum label label);
void finish_with(struct program *program, int verdict);

#define SET(p, to, constant) emit(p, BPF_ALU | BPF_MOV | BPF_K, to, 0, 0, (int32_t)(constant))
#define COPY(p, to, from) emit(p, BPF_ALU64 | BPF_MOV | BPF_X, to, from, 0, 0)
#define APPLY(p, op, to, constant) emit(p, BPF_ALU | (op) | BPF_K, to, 0, 0, (int32_t)(constant))
#define COMBINE(p, op, to, from) emit(p, BPF_ALU | (op) | BPF_X, to, from, 0, 0)
#define SWAP_BYTES(p, reg, bits) emit(p, BPF_ALU | BPF_END | BPF_TO_BE, reg, 0, 0, bits)
#define LOAD(p, size, to, base, offset)                                                            \
    emit(p, BPF_LDX | BPF_MEM | (size), to, base, (int)(offset), 0)
#define STORE(p, size, base, offset, from)                                                         \
    emit(p, BPF_STX | BPF_MEM | (size), base, from, (int)(offset), 0)
#define STACK_ADDRESS(p, to, offset)                                                               \
    do {                                                                                           \
        COPY(p, to, BPF_REG_10);                                                                   \
        emit(p, BPF_ALU64 | BPF_ADD | BPF_K, to, 0, 0, offset);                                    \
    } while (0)
#define CALL(p, function) emit(p, BPF_JMP | BPF_CALL, 0, 0, 0, function)
