/* Query parameters with which servers let a client replace a request's method or path. */
#pragma once

#include "base/slice.h"

/* Whether the query has one, such as _method=DELETE, in any encoding. Its "?" may be left out. */
bool url_query_overrides(struct slice query);
