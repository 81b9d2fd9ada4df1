#include "backends/microvm/firecracker/kernel_elf.h"

#include <elf.h>
#include <fcntl.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

#include "base/fs/fd.h"

/* Offsets in a bzImage, and the same in the boot parameters: see Linux's x86 boot protocol. */
enum {
    AT_SETUP_SECTORS = 0x1f1,
    AT_MAGIC = 0x202,
    AT_LOAD_FLAGS_64 = 0x236,
    AT_INIT_SIZE = 0x260
};

enum {
    MAX_KERNEL_SIZE = 128 * 1024 * 1024,
    SECTOR_SIZE = 512,
    HAS_ENTRY_64 = 1 << 0,
    ENTRY_64 = 0x200, /* from the start of the protected-mode code */
    /* Where that code is loaded. Firecracker tells the kernel that it has this alignment. */
    LOAD_ADDRESS = 16 * 1024 * 1024,
    PREFIX_SIZE = 4096
};

/*
 * Firecracker fills the boot parameters, at rsi, without reading a bzImage's header. The
 * decompressor needs one field of that, the room that it may use, so two instructions come first.
 */
struct __attribute__((packed)) entry_code {
    uint8_t store[2]; /* mov dword [rsi + offset], value */
    uint32_t offset, value;
    uint8_t jump; /* jmp distance */
    uint32_t distance;
};

/* The start of the file. It is loaded too, just below the kernel. */
struct elf_prefix {
    Elf64_Ehdr file;
    Elf64_Phdr segment;
    struct entry_code code;
};

static struct elf_prefix make_prefix(size_t kernel_size, uint32_t init_size)
{
    const Elf64_Addr start = LOAD_ADDRESS - PREFIX_SIZE;
    const Elf64_Addr entry = start + offsetof(struct elf_prefix, code);
    return (struct elf_prefix){
        .file = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
                             EV_CURRENT},
                 .e_type = ET_EXEC,
                 .e_machine = EM_X86_64,
                 .e_version = EV_CURRENT,
                 .e_entry = entry,
                 .e_phoff = offsetof(struct elf_prefix, segment),
                 .e_ehsize = sizeof(Elf64_Ehdr),
                 .e_phentsize = sizeof(Elf64_Phdr),
                 .e_phnum = 1},
        .segment = {.p_type = PT_LOAD,
                    .p_flags = PF_R | PF_W | PF_X,
                    .p_vaddr = start,
                    .p_paddr = start,
                    .p_filesz = PREFIX_SIZE + kernel_size,
                    .p_memsz = PREFIX_SIZE + kernel_size,
                    .p_align = PREFIX_SIZE},
        .code = {.store = {0xc7, 0x86},
                 .offset = AT_INIT_SIZE,
                 .value = init_size,
                 .jump = 0xe9,
                 .distance =
                     (uint32_t)(LOAD_ADDRESS + ENTRY_64 - (entry + sizeof(struct entry_code)))},
    };
}

/* Returns where the protected-mode code starts, or 0 if there is none to enter in 64-bit mode. */
static size_t find_kernel(const struct buffer *image)
{
    const uint8_t *bytes = (const uint8_t *)image->data;
    if (image->length < AT_INIT_SIZE + sizeof(uint32_t) ||
        memcmp(bytes + AT_MAGIC, "HdrS", 4) != 0 || !(bytes[AT_LOAD_FLAGS_64] & HAS_ENTRY_64))
        return 0;
    size_t start = ((size_t)(bytes[AT_SETUP_SECTORS] ?: 4) + 1) * SECTOR_SIZE;
    return start + ENTRY_64 < image->length ? start : 0;
}

int kernel_elf_create(const char *bzimage, struct error *err)
{
    AUTO_BUFFER struct buffer image = {0};
    if (file_read(AT_FDCWD, bzimage, MAX_KERNEL_SIZE, &image, err) < 0)
        return -1;
    size_t start = find_kernel(&image);
    if (start == 0)
        return error_set(err, "the guest's kernel is not a bzImage with a 64-bit entry point");
    uint32_t init_size;
    memcpy(&init_size, image.data + AT_INIT_SIZE, sizeof init_size);
    const struct elf_prefix prefix = make_prefix(image.length - start, init_size);
    char page[PREFIX_SIZE] = {0};
    memcpy(page, &prefix, offsetof(struct elf_prefix, code) + sizeof prefix.code);
    AUTO_FD int elf = memfd_create("kernel", MFD_CLOEXEC);
    if (elf < 0 || fd_write_all(elf, page, sizeof page) < 0 ||
        fd_write_all(elf, image.data + start, image.length - start) < 0)
        return error_errno(err, "cannot make an ELF file of the guest's kernel");
    return fd_take(&elf);
}
