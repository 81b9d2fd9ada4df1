/*
 * Firecracker loads only ELF files. The ELF inside a bzImage would do, but a kernel that starts
 * there has no address randomisation, which is the work of the bzImage's decompressor. So the whole
 * bzImage is wrapped in an ELF file, and entered by Linux's 64-bit boot protocol.
 */
#pragma once

#include "base/error.h"

/* Returns a memory file. */
int kernel_elf_create(const char *bzimage, struct error *err);
