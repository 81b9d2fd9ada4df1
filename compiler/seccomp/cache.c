/*
 * An entry is a header followed by the instructions. Its file is named by the key's first two hex
 * digits, so there are at most 256 entries. A new entry replaces the one with the same name, and no
 * other eviction is needed.
 */
#include "compiler/seccomp/cache.h"

#include <fcntl.h>
#include <seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/publish.h"
#include "syscall_sources.h"

#define FORMAT "sealcell-seccomp-1"
#define TEMP_NAME "seccomp-draft"
#define NAME_SIZE sizeof "seccomp-00"

struct header {
    char format[sizeof FORMAT];
    char key[SHA256_HEX_SIZE];
    char instructions_digest[SHA256_HEX_SIZE];
};

#define ENTRY_SIZE_CAP (sizeof(struct header) + BPF_MAXINSNS * sizeof(struct sock_filter))

static void describe_condition(struct buffer *out, const struct condition *condition)
{
    if (!condition) {
        buffer_putc(out, '.');
    } else if (condition->kind == CONDITION_COMPARE) {
        const char head[] = {'?', (char)condition->argument, (char)condition->comparison};
        buffer_append(out, head, sizeof head);
        buffer_append(out, &condition->mask, sizeof condition->mask);
        buffer_append(out, &condition->value, sizeof condition->value);
    } else {
        buffer_putc(out, condition->kind == CONDITION_AND ? '&' : '|');
        describe_condition(out, condition->left);
        describe_condition(out, condition->right);
    }
}

void syscall_cache_key(const syscall_rule_list *rules, bool notify, char key[SHA256_HEX_SIZE])
{
    const struct scmp_version *library = seccomp_version();
    const uint32_t settings[] = {notify, seccomp_arch_native(), library->major, library->minor,
                                 library->micro};
    AUTO_BUFFER struct buffer text = {0};
    buffer_puts(&text, SYSCALL_SOURCES_DIGEST);
    buffer_append(&text, settings, sizeof settings);
    LIST_EACH (rule, *rules) {
        buffer_append(&text, rule->name, strlen(rule->name) + 1);
        buffer_putc(&text, (char)rule->action);
        if (rule->action == SYSCALL_DENY)
            buffer_append(&text, &rule->errno_value, sizeof rule->errno_value);
        describe_condition(&text, rule->condition);
    }
    sha256_hex(text.data, text.length, key);
}

static void entry_name(const char *key, char name[NAME_SIZE])
{
    (void)snprintf(name, NAME_SIZE, "seccomp-%.2s", key);
}

static struct header header_for(const char *key, const void *instructions, size_t size)
{
    struct header header = {.format = FORMAT};
    memcpy(header.key, key, sizeof header.key);
    sha256_hex(instructions, size, header.instructions_digest);
    return header;
}

bool syscall_cache_load(struct arena *arena, int dir, const char *key, struct syscall_program *out)
{
    char name[NAME_SIZE];
    entry_name(key, name);
    AUTO_FD int fd = openat(dir, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    AUTO_BUFFER struct buffer entry = {0};
    if (fd < 0 || fd_read_all(fd, ENTRY_SIZE_CAP, &entry) < 0 ||
        entry.length <= sizeof(struct header))
        return false;

    const char *instructions = entry.data + sizeof(struct header);
    size_t size = entry.length - sizeof(struct header);
    struct header expected = header_for(key, instructions, size);
    if (memcmp(entry.data, &expected, sizeof expected) != 0)
        return false;
    out->instructions = memcpy(arena_alloc(arena, size), instructions, size);
    out->count = size / sizeof(struct sock_filter);
    return true;
}

/* Writers share one temporary name under a lock, so crashes leave at most one file behind. */
void syscall_cache_store(int dir, const char *key, struct syscall_program program)
{
    AUTO_FD int lock = openat(dir, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) < 0)
        return;

    char name[NAME_SIZE];
    entry_name(key, name);
    size_t size = program.count * sizeof(struct sock_filter);
    struct header header = header_for(key, program.instructions, size);
    AUTO_BUFFER struct buffer entry = {0};
    buffer_append(&entry, &header, sizeof header);
    buffer_append(&entry, program.instructions, size);
    publish_bytes(dir, name, entry.data, entry.length,
                  (struct publish_options){.temp_name = TEMP_NAME});
}
