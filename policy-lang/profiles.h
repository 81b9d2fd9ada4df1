/*
 * The built-in profiles, fragments and agents: the files of profiles/, fragments/ and agents/,
 * embedded in the binary.
 */
#pragma once

#define DEFAULT_PROFILE "medium"
/* An agent's policy is the profile of this prefix and the agent's name. */
#define AGENT_PROFILE_PREFIX "agent:"

struct profile {
    const char *name; /* NULL ends the table */
    const char *text;
};

extern const struct profile profiles[], fragments[], agent_profiles[];

const struct profile *profile_named(const char *name);  /* or NULL */
const struct profile *fragment_named(const char *name); /* or NULL */
