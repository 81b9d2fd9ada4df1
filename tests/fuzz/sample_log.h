/* A small audit log with a rotation and two archives. It is the same in every run. */
#pragma once

#include "audit/format/key.h"
#include "tests/fuzz/fuzz.h"

struct sample_log {
    struct signing_key *first_key;
    struct buffer checkpoint;    /* the newest */
    struct buffer lines;         /* every record, each with its newline */
    struct buffer receipts[2];   /* a bare one, and an envelope */
    struct buffer archives;      /* two in a row */
    size_t second_archive;       /* where it starts */
    struct buffer tenant_export; /* with the second archive, and without the first */
};

void sample_log_make(struct sample_log *out);
