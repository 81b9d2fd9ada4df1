/* A tar as the frames of a cell's executor, which links no library that could parse one. */
#pragma once

#include "base/json.h"

/* Reads `source` to its end. `reply` gets {files, bytes, skipped}. */
int convert_archive(int source, int destination, json_t *reply, struct error *err);
