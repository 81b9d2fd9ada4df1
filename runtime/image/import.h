/* Adds an image to the store from an archive or a folder on this host. */
#pragma once

#include "runtime/image/store.h"

/* Gives an entry as image_add does. */
int image_import(const char *state_dir, const char *name, const char *path, int interrupt,
                 json_t **entry, struct error *err);
