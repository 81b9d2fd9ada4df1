/*
 * Policies: loading, formatting, snapshots and imported seccomp profiles.
 *
 * Formatting must be stable and keep the meaning, a snapshot must restore, and an import must load.
 * No file that an input names is opened.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/json_slice.h"
#include "compiler/compile.h"
#include "compiler/decompile/decompile.h"
#include "compiler/import/import.h"
#include "compiler/lint/lint.h"
#include "compiler/policy/snapshot_read.h"
#include "policy-lang/format.h"
#include "tests/fuzz/fuzz.h"

/* The only files that a policy can name. An input holds their texts, parted by form feeds. */
static struct {
    const char *name;
    int fd;
} files[] = {{"main.policy"}, {"ceiling.policy"}, {"base.policy"}};
static bool is_prepared;

int __real_open(const char *path, int flags, mode_t mode);
int __wrap_open(const char *path, int flags, mode_t mode);

/* The linker sends the product's calls of open here. */
int __wrap_open(const char *path, int flags, mode_t mode)
{
    if (!is_prepared)
        return __real_open(path, flags, mode);
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (text_equal(files[i].name, path_basename(path)) && lseek(files[i].fd, 0, SEEK_SET) == 0)
            return dup(files[i].fd);
    errno = ENOENT;
    return -1;
}

static void check_diagnostics(const struct diagnostics *diags)
{
    AUTO_BUFFER struct buffer shown = {0};
    diagnostics_render(diags, false, &shown);
    REQUIRE(is_printable(bytes_of(&shown)));
    AUTO_JSON *listed = diagnostics_to_json(diags);
    REQUIRE(json_array_size(listed) >= diags->list.count);
}

static const struct policy *load(struct diagnostics *diags, struct slice text)
{
    refill(files[0].fd, text);
    const struct policy *policy = policy_load(diags->arena, files[0].name, NULL, diags);
    REQUIRE(!policy == (diags->error_count > 0));
    return policy;
}

static const char *format(struct arena *arena, struct slice text)
{
    struct diagnostics diags = {.arena = arena};
    const char *formatted = policy_format(arena, "main.policy", text.at, text.length, &diags);
    REQUIRE(!formatted == (diags.error_count > 0));
    return formatted;
}

static void read_layout(struct slice text)
{
    AUTO_ARENA struct arena arena = {0};
    const char *formatted = format(&arena, text);
    REQUIRE(!formatted || text_equal(format(&arena, slice_of(formatted)), formatted));
}

static void read_policy(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    struct diagnostics diags = {.arena = &arena};
    struct slice text = slice_split(&input, '\f');
    for (size_t i = 1; i < COUNT_OF(files); i++)
        refill(files[i].fd, slice_split(&input, '\f'));
    const struct policy *policy = load(&diags, text);
    if (policy)
        policy_lint(policy, &diags);
    check_diagnostics(&diags);
    if (!policy)
        return;
    REQUIRE(snapshot_restore(&arena, policy->name, policy->snapshot));
    /* With one rule a line, and escapes, a large policy's text may pass the cap on a file. */
    if (strlen(policy->snapshot) < MAX_POLICY_SIZE / 4)
        REQUIRE(policy_decompile(&arena, policy->snapshot, &(struct decompiled){0},
                                 &(struct error){0}) == 0);
    const char *formatted = format(&arena, text);
    REQUIRE(formatted);
    if (slice_equals(text, formatted))
        return;
    const struct policy *same = load(&(struct diagnostics){.arena = &arena}, slice_of(formatted));
    REQUIRE(same && text_equal(same->snapshot, policy->snapshot));
}

static void read_snapshot(struct slice text)
{
    AUTO_ARENA struct arena arena = {0};
    const char *snapshot = arena_strndup(&arena, text.at, text.length);
    const struct policy *policy = snapshot_restore(&arena, "main", snapshot);
    REQUIRE(!policy || json_scan_object(snapshot, strlen(snapshot), NULL, 0));
    policy_decompile(&arena, snapshot, &(struct decompiled){0}, &(struct error){0});
}

static void read_profile(struct slice text)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer bytes = {0};
    struct imported imported;
    struct error err;
    buffer_append(&bytes, text.at, text.length);
    if (import_seccomp(&arena, "profile.json", &bytes, &imported, &err) < 0)
        return;
    REQUIRE(text_equal(format(&arena, slice_of(imported.text)), imported.text));
    REQUIRE(load(&(struct diagnostics){.arena = &arena}, slice_of(imported.text)));
}

part *const parts[] = {read_policy, read_layout, read_snapshot, read_profile, NULL};

static void seed_over_ceiling(const char *path, const char *ceiling)
{
    AUTO_BUFFER struct buffer text = {0};
    struct error err;
    REQUIRE(file_read(AT_FDCWD, path, MAX_POLICY_SIZE, &text, &err) == 0);
    buffer_puts(&text, "within \"ceiling.policy\"\n\f");
    REQUIRE(file_read(AT_FDCWD, ceiling, MAX_POLICY_SIZE, &text, &err) == 0);
    seed(read_policy, bytes_of(&text));
}

void prepare(void)
{
    static const char policies[] =
        "{examples/*,policy-lang/*,tests/fixtures,tests/fuzz/seeds}/*.policy";
    seed_files(read_policy, policies);
    seed_files(read_layout, policies);
    seed_files(read_snapshot, "tests/fixtures/*.snapshot.json");
    seed_files(read_profile, "tests/fuzz/seeds/seccomp*.json");
    seed(read_policy,
         BYTES("extends \"base.policy\"\nwithin \"ceiling.policy\"\nlimits { wall 1s }\n\f"
               "extends \"base.policy\"\nfilesystem { write \"/srv\" }\n"
               "network { allow \"*.example.org\" port 443 }\n\f"
               "filesystem { read \"/srv/a\" }\nnetwork { allow \"a.example.org\" port 443 }\n"
               "syscalls { allow read, execve, exit_group\n allow socket if arg0 == 1 }\n"));
    seed(read_policy,
         BYTES("extends \"medium\"\ninclude \"base.policy\", \"ceiling.policy\", \"rust\"\n"
               "filesystem { read \"/srv/a/b\" } # sealcell: ignore redundant-rule, dead-rule\n\f"
               "include \"base.policy\"\nlimits { wall 1s }\n\f"
               "include \"git\"\nfilesystem { read \"/srv/a\" }\n"));
    seed_over_ceiling("tests/fuzz/seeds/small.policy", "tests/fixtures/everything.policy");
    seed_over_ceiling("tests/fixtures/everything.policy", "tests/fuzz/seeds/small.policy");
    seed_over_ceiling("tests/fuzz/seeds/small.policy", "tests/fuzz/seeds/small.policy");
    for (size_t i = 0; i < COUNT_OF(files); i++)
        files[i].fd = memfd_create(files[i].name, MFD_CLOEXEC);
    is_prepared = true;
}
