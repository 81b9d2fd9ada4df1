/* Reading an OCI layout or what `docker save` wrote, and applying its layers. */
#pragma once

#include "programs/unpack/bundle.h"
#include "programs/unpack/extract.h"

/*
 * `name`, as NAME:TAG, chooses among several images. `reply` gets `sha256` (the configuration's),
 * `aliases` (the digests of the manifest and indexes that led to it) and `env`.
 */
int layout_unpack(const struct bundle *bundle, const char *name, struct extraction *extraction,
                  json_t *reply, struct error *err);
