/*
 * Trust files, and the signature lines that a witness or a file may put on a checkpoint.
 *
 * Only what a witness signed may verify, and a quorum's time must be the first at which a plain
 * count meets it.
 */
#include <string.h>

#include "audit/witness/policy.h"
#include "tests/fuzz/fuzz.h"

#define KEY_A "example.org/a+8ba54dcc+BOrhyHk7VZfEs/SQ52rDEXLEOWkPjuFBQruFGmH5pJ8O"
#define KEY_B "example.org/b+c8bf5cb0+BGJ/F9iT5Wl6S6Igi8gLApLn9Y2BIOs1PBtVQp25xrGW"
#define WITNESSES "witness a " KEY_A " https://example.org\nwitness b " KEY_B "\n"
#define BODY "example.org/log\n6\npfyaYzRJ71pq6TIV3DbKWXypE8tb2uSw9uWC+v+IGyE=\n\n"
#define LOG_LINE                                                                                   \
    "\u2014 example.org/log "                                                                      \
    "961MP8PEv8Cc5jApw4yFuJNVXrbd4M+gcO0sXgd1NOoHZ3D+DSfXR0rrtO56eeb7kwFwKUr1s1WjiLM/"             \
    "A27ByfVkhAs=\n"
#define LINE_A                                                                                     \
    "\u2014 example.org/a "                                                                        \
    "i6VNzAAAAABxP7MAP0qte8iNW+S45QQLPmx19eYnAt9wtlisHLC8A21MhyOnhW0pZYCpN9kiSVZaI7i+"             \
    "2i6SN138ScgZ7ou853jiAQ==\n"
#define TIME_A 1900000000

/* The quorum by its definition, counting the members that had cosigned by `time`. */
static bool is_met(const struct trust_policy *policy, const struct witness_times *times,
                   int64_t time)
{
    size_t members[MAX_TRUST_NODES] = {0};
    for (size_t i = 0; i < policy->nodes.count; i++) {
        const struct trust_node *node = &policy->nodes.items[i];
        bool has_witnessed = node->threshold ? members[i] >= node->threshold : times->of[i] <= time;
        if ((int)i == policy->quorum)
            return has_witnessed;
        if (node->group != NO_NODE) {
            REQUIRE(node->group > (int)i && (size_t)node->group < policy->nodes.count);
            members[node->group] += has_witnessed;
        }
    }
    REQUIRE(false);
    return false;
}

static void read_policy(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    struct trust_policy policy;
    struct witness_times times;
    const char *text = arena_strndup(&arena, input.at, input.length);
    if (trust_policy_parse(&arena, text, &policy, &(struct error){0}) < 0 ||
        policy.quorum == NO_NODE)
        return;
    for (size_t i = 0; i < policy.nodes.count; i++)
        times.of[i] = NEVER;
    REQUIRE(trust_policy_quorum_time(&policy, &times) == NEVER);
    for (size_t i = 0; i < policy.nodes.count; i++)
        times.of[i] = (unsigned char)input.at[input.length - 1 - i];
    int64_t time = trust_policy_quorum_time(&policy, &times);
    REQUIRE(is_met(&policy, &times, time) && !is_met(&policy, &times, time - 1));
}

static void read_note(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_FREE char *note = strndup(input.at, input.length);
    struct trust_policy policy;
    struct checkpoint checkpoint;
    struct witness_times times;
    struct error err;
    REQUIRE(trust_policy_parse(&arena, WITNESSES "quorum a\n", &policy, &err) == 0);
    if (checkpoint_parse(note, &checkpoint, &err) < 0 ||
        trust_policy_check_note(&policy, note, &times, &err) < 0)
        return;
    REQUIRE(times.of[1] == NEVER);
    if (times.of[0] != NEVER)
        REQUIRE(times.of[0] == TIME_A && strncmp(note, BODY, strlen(BODY)) == 0);
}

part *const parts[] = {read_policy, read_note, NULL};

void prepare(void)
{
    REQUIRE(sodium_init() >= 0);
    seed(read_policy,
         BYTES("# Ours\nlog "
               "example.org/log+f7ad4c3f+AT0avqPgf6Pm9S6c/Ue4YPo4zhM+LX2Sf8PdVegigHT0\n" WITNESSES
               "group g 2 a b\nquorum g\n"));
    seed(read_policy, BYTES(WITNESSES "group g any a\n\tgroup h all g b \nquorum h"));
    seed(read_policy, BYTES("quorum none\n"));
    seed(read_note, BYTES(BODY LOG_LINE LINE_A));
}
