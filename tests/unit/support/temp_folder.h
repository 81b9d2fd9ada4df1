/* A cmocka fixture that runs a test in a new, empty current folder. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

int temp_folder_enter(void **state);
int temp_folder_leave(void **state);
#define temp_folder_test(test)                                                                     \
    cmocka_unit_test_setup_teardown(test, temp_folder_enter, temp_folder_leave)

/* `expected` is the sorted names, each followed by a space. */
void assert_folder_lists(const char *path, const char *expected);
