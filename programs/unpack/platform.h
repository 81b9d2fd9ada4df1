/* Which images this machine can run. A platform is an index entry's, or an image's configuration.
 */
#pragma once

#include "base/json.h"

#if defined(__x86_64__)
#define PLATFORM_ARCHITECTURE "amd64"
#elif defined(__aarch64__)
#define PLATFORM_ARCHITECTURE "arm64"
#endif

/* Whether the system and the architecture are this machine's, or unstated. */
bool platform_is_native(const json_t *platform);
/* How much its variant asks of a processor: 1 for the baseline, 3 for amd64/v3. */
int platform_level(const json_t *platform);
/* The highest level that this processor runs. */
int platform_host_level(void);
