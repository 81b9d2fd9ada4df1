/* One line on stderr, which sealcell connects only to a terminal. Quick work shows nothing. */
#pragma once

#include <stdint.h>

void progress_step(const char *label);
void progress_show(uint64_t done, uint64_t total);
void progress_clear(void);
