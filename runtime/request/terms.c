/* What a parsed request means for its policy, its limits and its sandbox. */
#include <string.h>

#include "base/text.h"
#include "runtime/request/request.h"

void request_narrow(struct request *request, enum limit_id id, uint64_t value)
{
    if (!request->limits[id].set || value < request->limits[id].value)
        request->limits[id] = (struct limit){.set = true, .value = value};
}

const struct policy *request_narrow_policy(struct arena *arena, const struct request *request,
                                           const struct policy *policy)
{
    bool has_tape = request->record_limit || request->replay;
    if (!request->forgoes_network && !has_tape && !request->workspace_is_home)
        return policy;
    struct policy *narrowed = arena_alloc(arena, sizeof *narrowed);
    *narrowed = *policy;
    narrowed->ends_all_tls = has_tape;
    narrowed->workspace_is_home = request->workspace_is_home;
    if (request->forgoes_network)
        narrowed->network.count = narrowed->listens.count = 0;
    return narrowed;
}

int request_apply_limits(const struct request *request, const struct policy *policy,
                         struct limit out[LIMIT_COUNT], struct diagnostics *diags)
{
    static const struct limit capture_limit = {true, DEFAULT_CAPTURE_LIMIT};
    int result = 0;
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++) {
        const struct limit *asked = &request->limits[id];
        const struct limit *allowed = &policy->limits[id];
        if (id == LIMIT_OUTPUT && request->captures && !allowed->set)
            allowed = &capture_limit;
        out[id] = asked->set ? *asked : *allowed;
        if (!asked->set || !allowed->set || asked->value <= allowed->value)
            continue;
        char asked_text[LIMIT_TEXT_SIZE];
        char allowed_text[LIMIT_TEXT_SIZE];
        diagnostics_error(diags, allowed->span, "%s %s is more than the policy's %s",
                          limit_kinds[id].name, limit_format(id, asked->value, asked_text),
                          limit_format(id, allowed->value, allowed_text));
        result = diagnostics_help(diags,
                                  "flags and requests only narrow; the operator can raise it with "
                                  "--with 'limits { %s %s }'",
                                  limit_kinds[id].name, asked_text);
    }
    return result;
}

bool request_uses_workspace(const struct request *request)
{
    const struct inputs *inputs = &request->inputs;
    return request->has_cwd || inputs->dir || inputs->archive || inputs->files.count > 0 ||
           request->artifacts.patterns.count > 0 || request->project || request->workspace ||
           request->workspace_is_home;
}

bool request_names_image(const struct request *request, const char *reference)
{
    if (!request->image || !reference || !text_starts_with(reference, request->image))
        return false;
    char next = reference[strlen(request->image)];
    return next == '\0' || next == '@';
}

/* A spare's command has already entered its folder, and the rest is fixed at its creation. */
bool request_suits_spare(const struct request *request)
{
    return !*request->cwd && request->captures && request->stdin_bytes && !request->inputs.dir &&
           !request->traces && !request->record_limit && !request->replay && !request->workspace;
}
