/* Which queries could change a request's method or path. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "compiler/network/url_query.h"

static void test_an_override_is_found_in_any_encoding(void **state)
{
    (void)state;
    static const char *const queries[] = {
        "?_method=DELETE",
        "a=1&_METHOD=x",
        "a=1;_method=PUT",
        "%5fmethod=PUT",
        "%255F%256dethod=PUT",
        "%u005f%U006Dethod=PUT",
        ".method=PUT",
        "+_method=PUT",
        "_method[]=PUT",
        "_method%00x=PUT",
        "a=1%26_method%3DPUT",
        "_method",
        "method=delete",
        "method=%44ELETE",
        "$httpMethod=PUT",
        "_HttpMethod=PATCH",
        "x-http-method-override=PUT",
        "X-Original-URL=/a",
        "a=%2525252525252525252541",
    };
    for (size_t i = 0; i < COUNT_OF(queries); i++)
        if (!url_query_overrides(slice_of(queries[i])))
            fail_msg("missed: %s", queries[i]);
}

static void test_other_queries_pass(void **state)
{
    (void)state;
    static const char *const queries[] = {
        "",
        "?",
        "q=_method",
        "method=photos.search",
        "payment_method=card",
        "_methods=PUT",
        "filter[method]=GET",
        "q=100%",
        "q=%u00",
        "&&=;",
        "next=%2Fa%3Fb%3D%2541",
        "xhttpmethodoverrideandmuchmore=PUT",
    };
    for (size_t i = 0; i < COUNT_OF(queries); i++)
        if (url_query_overrides(slice_of(queries[i])))
            fail_msg("refused: %s", queries[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_override_is_found_in_any_encoding),
        cmocka_unit_test(test_other_queries_pass),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
