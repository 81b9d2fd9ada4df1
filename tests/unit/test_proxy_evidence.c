#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "programs/proxy/evidence/redaction.h"
#include "programs/proxy/evidence/request_record.h"
#include "runtime/egress/proxy_protocol.h"

#define SECRET "open sesame%41"

static struct evidence evidence;

static int set_up(void **state)
{
    (void)state;
    evidence = (struct evidence){.fd = memfd_create("evidence", MFD_CLOEXEC)};
    return secret_scan_add_spellings(&evidence.secrets, SECRET, strlen(SECRET), &(struct error){0});
}

static int tear_down(void **state)
{
    (void)state;
    close(evidence.fd);
    evidence_free(&evidence);
    return 0;
}

static json_t *last_line(size_t *count)
{
    AUTO_BUFFER struct buffer text = {0};
    assert_int_equal(lseek(evidence.fd, 0, SEEK_SET), 0);
    assert_int_equal(fd_read_all(evidence.fd, SIZE_MAX / 2, &text), 0);
    const char *last = text.data;
    *count = 1;
    for (const char *end; (end = strchr(last, '\n'))[1]; ++*count)
        last = end + 1;
    return json_loads(last, 0, NULL);
}

static int open_record(struct request_record *record, const char *target)
{
    const struct endpoint to = {.host = "api.example.org", .port = 443};
    const struct request_summary request = {slice_of("GET"), &to, slice_of(target)};
    return request_record_open(record, &evidence, &request);
}

static void test_secrets_and_tokens_are_redacted_and_names_are_not(void **state)
{
    static const char *const cases[][2] = {
        {"/a/" SECRET "/b", "/a/[redacted]/b"},
        {"/a%20/%6fpen%20sesam%65%2541", "/a /[redacted]"},
        {"/hook/T01/k3JxQ9mZp2LwV8nR4tYb6HcD", "/hook/T01/[redacted]"},
        {"/hook/k3JxQ9mZp2L%77V8nR4tYb6HcD/%0a%25", "/hook/[redacted]/%0A%25"},
        {"/s/k3JxQ9-mZp2LwV8_nR4tYb6HcD.png", "/s/[redacted].png"},
        {"/packages/SQLAlchemy-2.0.30-cp311-cp311-manylinux_2_17_x86_64.whl"},
        {"/commits/3f786850e387550fdab836ed7e6dc881de23001b"},
        {"/v1/3b241101-e2bb-4255-8caf-4136c566a962/DescribeAvailabilityZones"},
        {"/@scope%2fname/100%"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUFFER struct buffer out = {0};
        bool found = redaction_append(&evidence.secrets, slice_of(cases[i][0]), &out);
        assert_string_equal(out.data, cases[i][1] ? cases[i][1] : cases[i][0]);
        assert_int_equal(found, cases[i][1] != NULL);
    }
}

static void test_a_path_keeps_only_the_start_of_what_could_be_a_key(void **state)
{
    static const char *const cases[][2] = {
        {"/v3/3f786850e387550fdab836ed7e6dc881", "/v3/3f786850[redacted]"},
        {"/a%2F3F786850E387550FDAB836ED7E6DC881.js", "/a%2F3F786850[redacted].js"},
        {"/ping-3b241101-e2bb-4255-8caf-4136c566a962/ok", "/ping-3b241101[redacted]/ok"},
        {"/k/x7k2mq9vzp4lw8nr5tyb6hcd", "/k/x7k2mq9v[redacted]"},
        {"/packages/libboostfilesystem174-2.0.30-cp311-manylinux_2_17_x86_64.whl"},
        {"/issues/1234567890123456789/2024-01-01/3f78685"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct request_record record;
        assert_int_equal(open_record(&record, cases[i][0]), 0);
        AUTO_JSON *line = last_line(&(size_t){0});
        assert_string_equal(json_get_string(line, "path"), cases[i][1] ? cases[i][1] : cases[i][0]);
        assert_int_equal(json_is_true(json_object_get(line, "redacted")), cases[i][1] != NULL);
    }
}

static void test_a_suggested_rule_loses_a_key_and_still_matches(void **state)
{
    (void)state;
#define ORIGIN "https://0123456789abcdef0123456789abcdef.example.org"
    const struct problem problem = {.kind = PROBLEM_NO_METHOD_RULE,
                                    .allow_with = "allow GET \"" ORIGIN
                                                  "/3b241101-e2bb-4255-8caf-4136c566a962/ok\""};
    evidence_refuse(&evidence, "request", "GET example.org:443", &problem);
    AUTO_JSON *line = last_line(&(size_t){0});
    assert_string_equal(json_get_string(line, "allow_with"),
                        "allow GET \"" ORIGIN "/3b241101*/ok\"");
}

static void test_the_cap_on_a_path_leaves_no_part_of_a_secret(void **state)
{
    struct request_record record;
    char target[MAX_RECORDED_PATH + sizeof SECRET];
    size_t count;
    (void)state;
    memset(target, '/', sizeof target);
    memcpy(target + MAX_RECORDED_PATH - strlen("open"), SECRET, sizeof SECRET);
    assert_int_equal(open_record(&record, target), 0);
    AUTO_JSON *line = last_line(&count);
    assert_string_equal(json_get_string(line, "path") + MAX_RECORDED_PATH - 4, "[red");
    assert_true(json_is_true(json_object_get(line, "truncated")));
}

static void test_requests_past_the_cap_are_counted(void **state)
{
    size_t count;
    (void)state;
    for (size_t i = 0; i < MAX_RECORDED_REQUESTS + 3; i++) {
        struct request_record record;
        assert_int_equal(open_record(&record, "/"), 0);
        record.is_altered = i == MAX_RECORDED_REQUESTS;
        request_record_close(&record);
    }
    assert_int_equal(evidence_finish(&evidence), 0);
    AUTO_JSON *totals = last_line(&count);
    assert_int_equal(json_get_integer(totals, "requests_unlisted"), 3);
    assert_int_equal(json_get_integer(totals, "replies_altered"), 1);
    assert_int_equal(count, 2 * MAX_RECORDED_REQUESTS + 4);
}

static void test_requests_without_a_credential_cannot_crowd_out_one_that_has_it(void **state)
{
    struct request_record record;
    struct request_summary request = {slice_of("GET"), &(struct endpoint){"a.example", 443},
                                      slice_of("/")};
    (void)state;
    for (size_t i = 0; i <= MAX_RECORDED_REQUESTS; i++)
        assert_int_equal(request_record_open(&record, &evidence, &request), 0);
    assert_int_equal(record.number, 0);
    LIST_PUSH(&evidence.arena, request.credentials, "forge");
    assert_int_equal(request_record_open(&record, &evidence, &request), 0);
    assert_int_equal(record.number, MAX_RECORDED_REQUESTS + 1);
}

static void test_destinations_past_the_cap_are_counted(void **state)
{
    (void)state;
    for (size_t i = 0; i <= MAX_ALLOWED_DECISIONS; i++) {
        char name[64];
        snprintf(name, sizeof name, "n%zu.example.org:443", i);
        assert_string_equal(evidence_allow(&evidence, "connect", name)->name,
                            i < MAX_ALLOWED_DECISIONS ? name : "*");
    }
    assert_int_equal(evidence_allow(&evidence, "connect", "n7.example.org:443")->count, 2);
}

static void test_a_request_that_cannot_be_recorded_may_not_leave(void **state)
{
    struct request_record record;
    (void)state;
    fd_close(&evidence.fd);
    assert_int_equal(open_record(&record, "/"), -1);
}

#define WITH_EVIDENCE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_EVIDENCE(test_secrets_and_tokens_are_redacted_and_names_are_not),
        WITH_EVIDENCE(test_a_path_keeps_only_the_start_of_what_could_be_a_key),
        WITH_EVIDENCE(test_a_suggested_rule_loses_a_key_and_still_matches),
        WITH_EVIDENCE(test_the_cap_on_a_path_leaves_no_part_of_a_secret),
        WITH_EVIDENCE(test_requests_past_the_cap_are_counted),
        WITH_EVIDENCE(test_requests_without_a_credential_cannot_crowd_out_one_that_has_it),
        WITH_EVIDENCE(test_destinations_past_the_cap_are_counted),
        WITH_EVIDENCE(test_a_request_that_cannot_be_recorded_may_not_leave),
    };
    return sodium_init() < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
