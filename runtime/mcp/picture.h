/* Recognising the pictures that models can see. */
#pragma once

#include "base/buffer.h"

/* Its media type, or NULL. One that is cut short has none: a model's API would refuse it. */
const char *picture_type(const struct buffer *file);
