/* Matching a folder against the artifacts that a receipt lists. */
#pragma once

#include "audit/receipt/receipt.h"

enum {
    MAX_LISTED_FILES = 100
};

enum file_fault {
    FILE_CHANGED, /* or no longer a regular file */
    FILE_MISSING,
    FILE_EXTRA,
    FILE_FAULT_COUNT
};

struct file_match {
    uint64_t matched;
    struct {
        uint64_t count;
        json_t *paths; /* up to MAX_LISTED_FILES, as json_bytes writes them */
    } faults[FILE_FAULT_COUNT];
};

#define AUTO_FILE_MATCH __attribute__((cleanup(file_match_free)))
void file_match_free(struct file_match *match);
const char *file_fault_name(enum file_fault fault);

/*
 * For a genuine receipt, whose verdict gains damage on any fault. Walks the folder without
 * following links, and opens no path that the receipt names. Returns -1 where it cannot read.
 */
int receipt_match_files(struct receipt_verdict *verdict, int dir, struct file_match *out,
                        struct error *err);
