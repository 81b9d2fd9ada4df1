#include "tests/fuzz/packing.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>

#include "base/digest.h"
#include "tests/fuzz/fuzz.h"

enum {
    MAX_LISTED_MEMBERS = 24,
    MAX_SECTIONS = 10
};

static const char *text_of(struct arena *arena, struct slice bytes)
{
    return bytes.length ? arena_strndup(arena, bytes.at, bytes.length) : "";
}

static struct slice keep(struct arena *arena, const struct buffer *bytes)
{
    char *copy = arena_alloc(arena, bytes->length + 1);
    return (struct slice){memcpy(copy, buffer_text(bytes), bytes->length), bytes->length};
}

listing listing_parse(struct arena *arena, struct slice text)
{
    static const unsigned modes[] = {0644, 0755, 0, 06777, 0100, 01444, 0600, 0200};
    listing members = {0};
    while (text.length && members.count < MAX_LISTED_MEMBERS) {
        struct slice line = slice_split(&text, '\n');
        if (line.length < 3 || !line.at[0] || !strchr("fdlhpc", line.at[0]))
            continue;
        struct slice rest = slice_from(line, 2);
        const char *name = text_of(arena, slice_split(&rest, ' '));
        unsigned mode = modes[(unsigned char)line.at[1] % COUNT_OF(modes)];
        LIST_PUSH(arena, members, {line.at[0], mode, name, rest});
    }
    return members;
}

static struct slice expand(struct arena *arena, struct slice text, listing sections)
{
    AUTO_BUFFER struct buffer out = {0};
    for (size_t i = 0; i < text.length; i++) {
        size_t number = i + 1 < text.length ? (size_t)(text.at[i + 1] - '0') : SIZE_MAX;
        if ((text.at[i] != '$' && text.at[i] != '#') || number >= sections.count) {
            buffer_putc(&out, text.at[i]);
            continue;
        }
        const struct slice content = sections.items[number].content;
        char sha256[SHA256_HEX_SIZE];
        sha256_hex(content.at, content.length, sha256);
        if (text.at[i++] == '$')
            buffer_puts(&out, sha256);
        else
            buffer_printf(&out, "%zu", content.length);
    }
    return keep(arena, &out);
}

listing listing_of_image(struct arena *arena, struct slice description)
{
    listing sections = {0};
    while (description.length && sections.count < MAX_SECTIONS) {
        struct slice content = slice_split(&description, '\f');
        struct slice name = slice_split(&content, '\n');
        char type = slice_skip(&name, "@") ? 'l' : 'f';
        content = slice_skip(&name, "+") ? listing_pack(arena, listing_parse(arena, content),
                                                        ARCHIVE_FORMAT_TAR_GNUTAR, 0)
                                         : expand(arena, content, sections);
        LIST_PUSH(arena, sections, {.type = type, .mode = 0644, .content = content});
        sections.items[sections.count - 1].name = text_of(arena, expand(arena, name, sections));
    }
    return sections;
}

static la_ssize_t collect(struct archive *archive, void *out, const void *bytes, size_t length)
{
    (void)archive;
    buffer_append(out, bytes, length);
    return (la_ssize_t)length;
}

/* A member that the format cannot hold is left out. */
static void write_member(struct arena *arena, struct archive *archive,
                         const struct listed_member *member)
{
    static const mode_t types[] = {['f'] = AE_IFREG, ['d'] = AE_IFDIR, ['l'] = AE_IFLNK,
                                   ['h'] = AE_IFREG, ['p'] = AE_IFIFO, ['c'] = AE_IFCHR};
    struct archive_entry *entry = archive_entry_new();
    size_t size = member->type == 'f' ? member->content.length : 0;
    archive_entry_set_pathname(entry, member->name);
    archive_entry_set_mode(entry, types[(size_t)member->type] | member->mode);
    archive_entry_set_mtime(entry, 1500000000, 0);
    archive_entry_set_size(entry, (la_int64_t)size);
    if (member->type == 'l')
        archive_entry_set_symlink(entry, text_of(arena, member->content));
    if (member->type == 'h')
        archive_entry_set_hardlink(entry, text_of(arena, member->content));
    if (*member->name && archive_write_header(archive, entry) >= ARCHIVE_WARN && size)
        archive_write_data(archive, member->content.at, size);
    archive_entry_free(entry);
}

struct slice listing_pack(struct arena *arena, listing members, int format, int filter)
{
    AUTO_BUFFER struct buffer out = {0};
    struct archive *archive = archive_write_new();
    REQUIRE(archive_write_set_format(archive, format) == ARCHIVE_OK);
    REQUIRE(archive_write_add_filter(archive, filter) == ARCHIVE_OK);
    /* The time would make the same seed give other inputs. */
    if (filter == ARCHIVE_FILTER_GZIP)
        REQUIRE(archive_write_set_filter_option(archive, NULL, "timestamp", NULL) == ARCHIVE_OK);
    archive_write_set_bytes_per_block(archive, 0);
    REQUIRE(archive_write_open(archive, &out, NULL, collect, NULL) == ARCHIVE_OK);
    LIST_EACH (member, members)
        write_member(arena, archive, member);
    REQUIRE(archive_write_free(archive) == ARCHIVE_OK);
    return keep(arena, &out);
}
