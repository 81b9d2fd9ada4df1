/* A disk that is not memory: an ext4 image in the task's folder, on a loop device. Needs root. */
#pragma once

#include "backends/ledger.h"
#include "compiler/policy/limit.h"

bool disk_image_is_possible(void);
/* Returns a detached mount of an empty file system. The device goes with its last mount. */
int disk_image_create(const char *dir, const struct limit limits[LIMIT_COUNT],
                      struct ledger *ledger, struct error *err);
/* Takes up what is free beyond the limits, so that exactly they are left. */
int disk_image_trim(int root, const struct limit limits[LIMIT_COUNT], struct error *err);
/* 1 if the device still holds that image, 0 if not, -1 if that cannot be told. */
int disk_image_is_attached(const char *device, const char *image);
