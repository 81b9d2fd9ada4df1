/*
 * The protocol between sealcell and its unpacking helper. The helper's one argument is a JSON
 * request, {parent, most_bytes, most_files, image?}, where `image` is the name being imported. It
 * prints {sha256, files, bytes, skipped}, with {aliases, env} for an image, or else {error}.
 */
#pragma once

#include <stdint.h>

enum {
    UNPACK_SOURCE_FD = 3,
    UNPACK_DESTINATION_FD = 4,

    UNPACK_MAX_MEMBERS = 1000000,
    UNPACK_MAX_DEPTH = 256,
    UNPACK_MAX_PATH_LENGTH = 4095,
    UNPACK_MAX_DOCUMENT_SIZE = 4 * 1024 * 1024,
    UNPACK_DEADLINE_S = 3600
};

#define UNPACK_MAX_BYTES (UINT64_C(64) << 30)
