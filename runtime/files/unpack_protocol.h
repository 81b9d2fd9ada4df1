/*
 * The protocol between sealcell and its unpacking helper. The helper's one argument is a JSON
 * request, {parent, most_bytes, most_files, image?}, where `image` is the name being imported. It
 * prints {sha256, files, bytes, skipped}, with {aliases, env, working_dir} for an image, or else
 * {error}.
 *
 * With {parent, for_cell: true}, both descriptors are pipes. It turns a tar into the frames that a
 * cell's executor takes for an UNPACK, and prints {files, bytes, skipped} or {error}.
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
    UNPACK_DEADLINE_S = 3600,

    UNPACK_CELL_CPU_S = 600,
    UNPACK_CELL_MEMORY = 256 * 1024 * 1024
};

#define UNPACK_MAX_BYTES (UINT64_C(64) << 30)
