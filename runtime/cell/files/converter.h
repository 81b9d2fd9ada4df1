/* The confined helper that turns a tar into the executor's frames; see unpack_protocol.h. */
#pragma once

#include <sys/types.h>

#include "base/json.h"

/* A zeroed one is stopped. Its descriptors do not block. */
struct converter {
    pid_t pid;
    int input, output, verdict;
};

int converter_start(struct converter *converter, struct error *err);
/* Once its output has ended: adds {files, bytes, skipped} to `fields`, or fails with its reason. */
int converter_conclude(struct converter *converter, json_t *fields, struct error *err);
void converter_stop(struct converter *converter);
