#include "base/fs/resolve.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/path.h"

struct link_resolution {
    const struct link_resolver *resolver;
    struct arena arena;
    struct buffer *reached;
    char *rest;
    unsigned links;
    struct path_step step;
};

static int fail_with(int errnum)
{
    errno = errnum;
    return -1;
}

static bool is_at_root(const struct buffer *path)
{
    return path->length == 1;
}

static void drop_last_name(struct buffer *path)
{
    size_t slash = (size_t)(strrchr(path->data, '/') - path->data);
    buffer_set_length(path, slash > 0 ? slash : 1);
}

static int report_step(struct link_resolution *state, enum path_step_kind kind)
{
    const struct link_resolver *resolver = state->resolver;
    state->step.kind = kind;
    state->step.path = state->reached->data;
    state->step.rest = state->rest;
    state->step.target[0] = '\0';
    if (kind == PATH_STEP_NAME)
        return resolver->look_up(resolver->context, &state->step);
    return resolver->on_move ? resolver->on_move(resolver->context, &state->step) : 0;
}

static int follow_link(struct link_resolution *state)
{
    const struct link_resolver *resolver = state->resolver;
    const char *target = state->step.target;
    bool is_absolute = *target == '/';
    if (is_absolute && resolver->stays_beneath) {
        if (!resolver->root_path || !path_is_within(target, resolver->root_path))
            return fail_with(EXDEV);
        target += strlen(resolver->root_path);
    }
    if (is_absolute)
        buffer_set_length(state->reached, 1);
    else
        drop_last_name(state->reached);
    if (++state->links > resolver->max_links)
        return fail_with(ELOOP);
    state->rest = state->rest ? arena_printf(&state->arena, "%s/%s", target, state->rest)
                              : arena_strdup(&state->arena, target);
    return report_step(state, is_absolute ? PATH_STEP_ABSOLUTE_LINK : PATH_STEP_RELATIVE_LINK);
}

static int take_step(struct link_resolution *state)
{
    const char *name = state->step.name = strsep(&state->rest, "/");
    if (!*name || strcmp(name, ".") == 0)
        return report_step(state, PATH_STEP_SAME);
    if (strcmp(name, "..") == 0) {
        if (is_at_root(state->reached) && state->resolver->stays_beneath)
            return fail_with(EXDEV);
        drop_last_name(state->reached);
        return report_step(state, PATH_STEP_PARENT);
    }
    buffer_puts(state->reached, is_at_root(state->reached) ? "" : "/");
    buffer_puts(state->reached, name);
    if (report_step(state, PATH_STEP_NAME) < 0)
        return -1;
    return state->step.target[0] ? follow_link(state) : 0;
}

int resolve_links(const struct link_resolver *resolver, const char *path, struct buffer *reached)
{
    struct link_resolution state = {.resolver = resolver, .reached = reached};
    state.rest = arena_strdup(&state.arena, path);
    buffer_set_length(reached, 0);
    buffer_putc(reached, '/');
    int result = 0;
    while (result == 0 && state.rest)
        result = take_step(&state);
    int saved = errno;
    arena_free(&state.arena);
    errno = saved;
    return result;
}

int path_step_read_link(struct path_step *step, int dir, const char *path)
{
    ssize_t length = readlinkat(dir, path, step->target, sizeof step->target - 1);
    step->target[length < 0 ? 0 : length] = '\0';
    return length < 0 ? -1 : 0;
}
