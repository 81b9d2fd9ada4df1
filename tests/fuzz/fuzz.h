/* What the fuzzers share. Each fuzz_NAME.c defines `parts` and `prepare`. */
#pragma once

#include "base/json.h"
#include "base/memory.h"
#include "base/slice.h"

/* Its input ends where its allocation does, so that a read past the end is caught. */
typedef void part(struct slice input);

/* An input's first byte chooses one of these. The list ends in NULL. */
extern part *const parts[];
/* Runs once, at the top of the checkout: sets up what all inputs share, and plants the seeds. */
void prepare(void);

#define REQUIRE(condition) ((condition) ? (void)0 : fail_property(__FILE__, __LINE__, #condition))
_Noreturn void fail_property(const char *file, int line, const char *condition);

#define BYTES(literal) ((struct slice){literal, sizeof(literal) - 1})
struct slice bytes_of(const struct buffer *buffer);
bool same_bytes(struct slice left, struct slice right);
/* Without a final NUL. The caller frees it. */
char *exact_copy(struct slice bytes);
/* Takes a piece of 1 to `largest` bytes. The same input is always cut in the same places. */
struct slice take_piece(struct slice *rest, size_t largest);
/* Nothing in it could steer a terminal. */
bool is_printable(struct slice text);

void seed(part *reader, struct slice bytes);
void seed_files(part *reader, const char *pattern);

/* An empty folder of this process's own. */
const char *scratch_dir(void);
/* Replaces a file's content, and rewinds it. */
void refill(int fd, struct slice bytes);
/* Appends what a non-blocking descriptor has now. */
void drain(int fd, struct buffer *out);
/* How many low descriptors are open, to show a leak. */
int count_descriptors(void);
