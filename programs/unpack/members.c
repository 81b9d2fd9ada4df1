#include "programs/unpack/members.h"

#include <iconv.h>
#include <locale.h>
#include <string.h>
#include <time.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "programs/unpack/zip_source.h"
#include "runtime/files/unpack_protocol.h"

static iconv_t from_dos;
static locale_t utf8;

struct member_reader {
    struct archive *archive;
    struct unpack_stream *stream;
    bool has_known_digest, was_padded;
    struct buffer name; /* of the latest member */
    struct zip_source zip;
};

void members_prepare(void)
{
    tzset();
    utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    from_dos = iconv_open("UTF-8", "CP437");
}

/* Some tools end a layer right after its last file's bytes. */
static la_ssize_t feed(struct archive *archive, void *context, const void **bytes)
{
    static const char padding[3 * TAR_BLOCK];
    struct member_reader *reader = context;
    (void)archive;
    ssize_t got = stream_read(reader->stream, bytes);
    if (got != 0 || !reader->has_known_digest || reader->was_padded)
        return got;
    reader->was_padded = true;
    *bytes = padding;
    return sizeof padding;
}

static bool is_zip(const struct member_reader *reader)
{
    return reader->stream->packing == PACKING_ZIP;
}

/*
 * In a UTF-8 locale the library composes accents, which suits a zip. A tar's names are bytes, and
 * in the C locale it leaves them alone. A zip is read by its directory, which a cut one lacks.
 */
static int open_reader(struct member_reader *reader)
{
    uselocale(is_zip(reader) && utf8 ? utf8 : LC_GLOBAL_LOCALE);
    if (is_zip(reader)) {
        archive_read_support_format_zip_seekable(reader->archive);
        return zip_source_open(&reader->zip, reader->stream, reader->archive);
    }
    archive_read_support_format_tar(reader->archive);
    return archive_read_open(reader->archive, reader, NULL, feed, NULL);
}

static void append_from_dos(struct buffer *out, const char *name)
{
    char *from = (char *)name;
    size_t left = strlen(name);
    size_t room = 3 * left;
    char *to = buffer_reserve(out, room);
    if (from_dos == (iconv_t)-1 || iconv(from_dos, &from, &left, &to, &room) == (size_t)-1)
        buffer_puts(out, name);
    else
        buffer_set_length(out, (size_t)(to - out->data));
}

static struct member describe(struct member_reader *reader, struct archive_entry *entry)
{
    const char *spelled = archive_entry_pathname(entry);
    struct buffer *name = &reader->name;
    buffer_set_length(name, 0);
    if (is_zip(reader) && !utf8_is_valid(spelled, strlen(spelled)))
        append_from_dos(name, spelled);
    else
        buffer_puts(name, spelled);
    struct member member = {reader->archive, entry, buffer_text(name),
                            archive_entry_filetype(entry)};
    if (!is_zip(reader) || name->length == 0)
        return member;
    for (char *at = name->data; (at = strchr(at, '\\'));)
        *at = '/';
    if (name->data[name->length - 1] == '/')
        member.type = AE_IFDIR;
    member.is_clutter = path_is_within(member.name, "__MACOSX");
    return member;
}

static int refuse_damage(const struct member_reader *reader, const char *reason, struct error *err)
{
    if (reader->stream->has_failed)
        reason = reader->stream->failure.message;
    if (reader->name.length == 0)
        return error_set(err, "not a tar or zip archive, or a truncated or corrupt one: %.300s",
                         reason);
    return error_set(err, "the archive is truncated or corrupt after member '%.300s': %.300s",
                     reader->name.data, reason);
}

/* The library takes a tar that stops between members, or at a zeroed header, for a whole one. */
static int check_end(const struct member_reader *reader, struct error *err)
{
    int64_t end = archive_filter_bytes(reader->archive, 0);
    if (stream_finish(reader->stream, err) < 0)
        return refuse_damage(reader, "", err);
    if (is_zip(reader) || reader->has_known_digest)
        return 0;
    if (end - archive_read_header_position(reader->archive) < TAR_BLOCK)
        return refuse_damage(reader, "it has no end mark", err);
    if (reader->stream->content_end > (uint64_t)end)
        return refuse_damage(reader, "there is data after its end mark", err);
    return 0;
}

static int visit_each(struct member_reader *reader, member_visitor *visit, void *context,
                      struct error *err)
{
    if (open_reader(reader) != ARCHIVE_OK)
        return refuse_damage(reader, library_message(reader->archive), err);
    for (unsigned count = 1;; count++) {
        struct archive_entry *entry;
        int status = archive_read_next_header(reader->archive, &entry);
        if (status == ARCHIVE_EOF)
            return check_end(reader, err);
        bool kept_bytes = status == ARCHIVE_WARN && !is_zip(reader) &&
                          strstr(library_message(reader->archive), "be converted");
        if ((status != ARCHIVE_OK && !kept_bytes) || !archive_entry_pathname(entry))
            return refuse_damage(reader, library_message(reader->archive), err);
        const struct member member = describe(reader, entry);
        int result = count > UNPACK_MAX_MEMBERS
                         ? error_set(err, "it is past the cap of %d members", UNPACK_MAX_MEMBERS)
                         : visit(context, &member, err);
        if (result < 0 && reader->stream->has_failed)
            stream_finish(reader->stream, err);
        if (result != 0)
            return result < 0 ? error_context(err, "member '%.300s'", member.name) : 0;
    }
}

int members_visit(struct unpack_stream *stream, bool has_known_digest, member_visitor *visit,
                  void *context, struct error *err)
{
    struct member_reader reader = {archive_read_new(), stream, has_known_digest};
    int result = visit_each(&reader, visit, context, err);
    archive_read_free(reader.archive);
    zip_source_free(&reader.zip);
    buffer_free(&reader.name);
    return result;
}
