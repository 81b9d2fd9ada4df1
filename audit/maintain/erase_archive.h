/* Replacing an archive with a copy that has stubs, and a header that is signed again. */
#pragma once

#include "audit/maintain/erase_plan.h"
#include "base/fs/publish.h"

/* Makes the empty file, with the archive's owner and mode. */
int erase_archive_begin(const struct erase_source *source, struct pending_file *file,
                        struct error *err);
/* Once the source's erasures are committed: fills the file, verifies it and renames it. */
int erase_archive_replace(const struct erase_plan *plan, const struct erase_source *source,
                          struct pending_file *file, struct error *err);
