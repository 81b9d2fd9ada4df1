/* Comments that silence a lint: "# sealcell: ignore dead-rule, missing-path". */
#pragma once

#include "policy-lang/diagnostics/diagnostics.h"

/*
 * Fills source->ignores. A comment covers the line that it ends, with the lines that continue it.
 * Alone on its line, it covers the next such line.
 */
void ignores_read(struct arena *arena, struct source *source);
bool ignores_cover(struct span span, const char *lint);
