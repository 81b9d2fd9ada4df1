/* The built-in profiles and fragments: the files of profiles/ and fragments/, embedded in the
 * binary. */
#pragma once

#define DEFAULT_PROFILE "medium"

struct profile {
    const char *name; /* NULL ends the table */
    const char *text;
};

extern const struct profile profiles[], fragments[];

const struct profile *profile_named(const char *name);  /* or NULL */
const struct profile *fragment_named(const char *name); /* or NULL */
