/* A loaded policy is the flags that name it and pin its digest, for each of its tasks. */
#pragma once

#include "programs/libsealcell/call.h"

struct sealcell_policy {
    struct program_call flags;
    char sha256[65];
};
