#include "runtime/http/problem.h"

#include <string.h>

#define REFUSAL_ROW(name, word, status, meaning) [PROBLEM_##name] = {word, meaning, status, true},
#define FAILURE_ROW(name, word, status, meaning) [PROBLEM_##name] = {word, meaning, status, false},

static const struct {
    const char *word, *meaning;
    int status;
    bool is_refusal;
} kinds[] = {REFUSALS(REFUSAL_ROW) FAILURES(FAILURE_ROW)};

int problem_set(struct problem *problem, enum problem_kind kind, const char *detail)
{
    problem->kind = kind;
    problem->detail = detail;
    problem->allow_with[0] = '\0';
    return -1;
}

void problem_set_remedy(struct problem *problem, const struct buffer *line)
{
    if (line->length < sizeof problem->allow_with)
        memcpy(problem->allow_with, buffer_text(line), line->length + 1);
}

bool problem_is_refusal(enum problem_kind kind)
{
    return kinds[kind].is_refusal;
}

const char *problem_word(enum problem_kind kind)
{
    return kinds[kind].word;
}

const char *problem_meaning(enum problem_kind kind)
{
    return kinds[kind].meaning;
}

static const char *status_phrase(int status)
{
    switch (status) {
    case 400:
        return "Bad Request";
    case 403:
        return "Forbidden";
    case 408:
        return "Request Timeout";
    case 431:
        return "Request Header Fields Too Large";
    case 503:
        return "Service Unavailable";
    case 504:
        return "Gateway Timeout";
    default:
        return "Bad Gateway";
    }
}

int problem_status(enum problem_kind kind)
{
    return kinds[kind].status;
}

void problem_append_text(const struct problem *problem, const char *subject, struct buffer *out)
{
    buffer_printf(out, "sealcell: %s %s (%s): %s",
                  problem_is_refusal(problem->kind) ? "refused" : "cannot use", subject,
                  problem_word(problem->kind), kinds[problem->kind].meaning);
    if (problem->detail)
        buffer_printf(out, ": %s", problem->detail);
    buffer_putc(out, '\n');
    if (problem->allow_with[0])
        buffer_printf(out, "To allow it, add to the policy: %s\n", problem->allow_with);
}

void problem_append_reply(const struct problem *problem, const char *subject, bool with_body,
                          struct buffer *out)
{
    AUTO_BUFFER struct buffer body = {0};
    problem_append_text(problem, subject, &body);
    int status = kinds[problem->kind].status;
    buffer_printf(out,
                  "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\n"
                  "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
                  status, status_phrase(status), body.length, with_body ? body.data : "");
}
