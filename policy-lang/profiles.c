#include "policy-lang/profiles.h"

#include <string.h>

#include "base/text.h"

#define EMBED(folder, name)                                                                        \
    extern const char profile_text_##name[] __attribute__((visibility("hidden")));                 \
    __asm__(".pushsection .rodata\n"                                                               \
            "profile_text_" #name ":\n"                                                            \
            ".incbin \"policy-lang/" #folder "/" #name ".policy\"\n"                               \
            ".byte 0\n"                                                                            \
            ".popsection")

EMBED(profiles, low);
EMBED(profiles, medium);
EMBED(profiles, high);
EMBED(profiles, critical);
EMBED(fragments, git);
EMBED(fragments, go);
EMBED(fragments, java);
EMBED(fragments, node);
EMBED(fragments, python);
EMBED(fragments, rust);
EMBED(agents, claude);
EMBED(agents, codex);
EMBED(agents, gemini);

const struct profile profiles[] = {
    {"low", profile_text_low},
    {"medium", profile_text_medium},
    {"high", profile_text_high},
    {"critical", profile_text_critical},
    {0},
};

const struct profile fragments[] = {
    {"git", profile_text_git},
    {"go", profile_text_go},
    {"java", profile_text_java},
    {"node", profile_text_node},
    {"python", profile_text_python},
    {"rust", profile_text_rust},
    {0},
};

const struct profile agent_profiles[] = {
    {"claude", profile_text_claude},
    {"codex", profile_text_codex},
    {"gemini", profile_text_gemini},
    {0},
};

static const struct profile *find(const struct profile *table, const char *name)
{
    for (; table->name; table++)
        if (text_equal(table->name, name))
            return table;
    return NULL;
}

const struct profile *profile_named(const char *name)
{
    if (text_starts_with(name, AGENT_PROFILE_PREFIX))
        return find(agent_profiles, name + strlen(AGENT_PROFILE_PREFIX));
    return find(profiles, name);
}

const struct profile *fragment_named(const char *name)
{
    return find(fragments, name);
}
