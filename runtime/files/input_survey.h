/* Looking an input folder over, to learn its digest and whether it can be used without a copy. */
#pragma once

#include "runtime/files/input_walk.h"

struct input_survey {
    /* Every entry has one owner and a usable mode, and none would be left out of a copy. */
    bool can_be_shared;
    struct digest digest; /* so far: a request's files may follow */
    uint64_t files, bytes;
};

/* Any trouble only means that it cannot be shared; the copy then reports it. */
struct input_survey input_survey(const char *dir, const string_list *withheld, int cache_dir,
                                 int interrupt);
