/* How an image is named: NAME or NAME:TAG, and in a *reference* perhaps a pin after that. */
#pragma once

#include "compiler/policy/policy.h"
#include "runtime/request/request.h"

#define IMAGE_PIN "@sha256:"

int image_check_name(const char *name, struct error *err);
bool image_reference_is_valid(const char *reference);
/* The length of NAME. */
size_t image_untagged_length(const char *reference);
/* Adds ":latest" to a bare NAME. */
const char *image_with_tag(struct arena *arena, const char *name);

/* The policy with the image that --image names, if any. NULL if the policy pins another. */
const struct policy *image_choose(struct arena *arena, const struct policy *policy,
                                  const char *reference, struct diagnostics *diags);
/* The same for a request's `image`, which must be the policy's own or among its other_images. */
const struct policy *image_choose_for_request(struct arena *arena, const struct policy *policy,
                                              const struct request *request,
                                              struct diagnostics *diags);
