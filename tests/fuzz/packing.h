/*
 * Makes archives from short texts. Checksums and digests would reject nearly any mutation of an
 * archive itself, so the fuzzer mutates the text instead.
 *
 * A listing has a line for each member: a letter for its type, a digit for its mode, its name, and
 * perhaps a space and a link's target or a file's content. "f0a/b text" is a file.
 *
 * An image's description has a section for each file, parted by form feeds: a line with its name,
 * then its content. "$N" stands for the SHA-256 of section N, and "#N" for its size. If a name
 * starts with "+", the content is the listing of a layer; with "@", it is the target of a link.
 */
#pragma once

#include "base/buffer.h"
#include "base/memory.h"
#include "base/slice.h"

struct listed_member {
    char type; /* f, d, l (symbolic link), h (hard link), p (pipe) or c (device) */
    unsigned mode;
    const char *name;
    struct slice content;
};

typedef LIST(struct listed_member) listing;

listing listing_parse(struct arena *arena, struct slice text);
listing listing_of_image(struct arena *arena, struct slice description);
/* `format` and `filter` are libarchive's codes. The bytes belong to the arena. */
struct slice listing_pack(struct arena *arena, listing members, int format, int filter);
