#include "runtime/image/reference.h"

#include <ctype.h>
#include <string.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/compare/compare.h"

enum {
    MAX_NAME_LENGTH = 255
};

/* A colon before the last slash belongs to a registry's port. */
size_t image_untagged_length(const char *reference)
{
    const char *last = path_basename(reference);
    return (size_t)(last - reference) + strcspn(last, ":@");
}

const char *image_with_tag(struct arena *arena, const char *name)
{
    return name[image_untagged_length(name)] ? name : arena_printf(arena, "%s:latest", name);
}

static bool is_name(const char *name, size_t length)
{
    bool is_valid = isalnum((unsigned char)*name) && length <= MAX_NAME_LENGTH;
    for (size_t at = 0; at < length; at++)
        is_valid &=
            isalnum((unsigned char)name[at]) || (strchr("._-/:", name[at]) && at + 1 < length);
    return is_valid;
}

bool image_reference_is_valid(const char *reference)
{
    const char *pin = strstr(reference, IMAGE_PIN);
    if (!pin)
        return is_name(reference, strlen(reference));
    const char *digits = pin + strlen(IMAGE_PIN);
    return is_name(reference, (size_t)(pin - reference)) && strlen(digits) == SHA256_HEX_SIZE - 1 &&
           !digits[strspn(digits, "0123456789abcdef")];
}

int image_check_name(const char *name, struct error *err)
{
    if (is_name(name, strlen(name)))
        return 0;
    return error_coded(err, ERROR_INVALID_USAGE,
                       "'%.300s' is not an image's name; write NAME or NAME:TAG, in at most %d "
                       "letters, digits and ._-/:",
                       name, MAX_NAME_LENGTH);
}

static bool pins_image(const struct policy *policy)
{
    return policy->image && strstr(policy->image, IMAGE_PIN);
}

static struct policy *with_image(struct arena *arena, const struct policy *policy,
                                 const char *reference)
{
    struct policy *chosen = arena_alloc(arena, sizeof *chosen);
    *chosen = *policy;
    chosen->image = reference;
    chosen->image_span = (struct span){0};
    return chosen;
}

const struct policy *image_choose(struct arena *arena, const struct policy *policy,
                                  const char *reference, struct diagnostics *diags)
{
    if (!reference || text_equal(reference, policy->image))
        return policy;
    if (pins_image(policy)) {
        diagnostics_error(diags, policy->image_span, "--image cannot replace a pinned image");
        diagnostics_help(diags, "leave --image out, or change the policy");
        return NULL;
    }
    const struct policy *chosen = with_image(arena, policy, reference);
    return policy_check_ceilings(chosen, diags) < 0 ? NULL : chosen;
}

/*
 * A ceiling can name only one image, so the tenant's list takes the place of that line. A pin there
 * still holds, since each policy within the ceiling must have it too.
 */
static void let_through_tenants_ceiling(struct arena *arena, struct policy *chosen)
{
    const struct policy before = *chosen;
    memset(&chosen->within, 0, sizeof chosen->within);
    LIST_EACH (bound, before.within) {
        struct ceiling ceiling = *bound;
        if (ceiling.is_tenants)
            ceiling.policy = with_image(arena, ceiling.policy, chosen->image);
        LIST_PUSH(arena, chosen->within, ceiling);
    }
}

const struct policy *image_choose_for_request(struct arena *arena, const struct policy *policy,
                                              const struct request *request,
                                              struct diagnostics *diags)
{
    if (!request->image || request_names_image(request, policy->image))
        return policy;
    const char *reference = NULL;
    LIST_EACH (allowed, policy->other_images)
        if (!reference && request_names_image(request, *allowed))
            reference = *allowed;
    if (!reference) {
        diagnostics_error(diags, (struct span){0}, "a request cannot choose the image '%.400s'",
                          request->image);
        diagnostics_help(diags, "the operator can list it in a tenant's `images`, or give --image");
        return NULL;
    }
    if (pins_image(policy)) {
        diagnostics_error(diags, policy->image_span, "a request cannot replace a pinned image");
        return NULL;
    }
    struct policy *chosen = with_image(arena, policy, reference);
    let_through_tenants_ceiling(arena, chosen);
    return policy_check_ceilings(chosen, diags) < 0 ? NULL : chosen;
}
