/* What follows `if` or `unless`. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/policy/text.h"
#include "compiler/resolve/resolver.h"
#include "compiler/seccomp/table.h"

static const struct {
    enum comparison_op plain, inverse;
} comparisons[] = {
    [EXPRESSION_EQ] = {COMPARE_EQ, COMPARE_NE}, [EXPRESSION_NE] = {COMPARE_NE, COMPARE_EQ},
    [EXPRESSION_LT] = {COMPARE_LT, COMPARE_GE}, [EXPRESSION_LE] = {COMPARE_LE, COMPARE_GT},
    [EXPRESSION_GT] = {COMPARE_GT, COMPARE_LE}, [EXPRESSION_GE] = {COMPARE_GE, COMPARE_LT},
};

static int read_number(struct reader *reader, const struct atom *atom, uint64_t *value)
{
    const char *text = atom->text;
    int prefix = *text == '0' ? tolower((unsigned char)text[1]) : 0;
    if (isdigit(prefix)) {
        diagnostics_error(reader->diags, atom->span, "'%s' could be octal or decimal", text);
        return diagnostics_help(reader->diags, "write 0o%s for octal, or drop the leading zero",
                                text + 1);
    }
    if (*text == '-') {
        diagnostics_error(reader->diags, atom->span, "arguments are compared as unsigned numbers");
        return diagnostics_help(reader->diags, "as a 32-bit argument, -1 is 0xffffffff");
    }
    int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : 10;
    const char *digits = base == 10 ? text : text + 2;
    char *end;
    errno = 0;
    *value = strtoull(digits, &end, base);
    if (!*digits || *end || digits[strspn(digits, "0123456789abcdefABCDEF")])
        return diagnostics_error(reader->diags, atom->span, "'%s' is not a whole number", text);
    if (errno == ERANGE)
        return diagnostics_error(reader->diags, atom->span, "'%s' does not fit in 64 bits", text);
    return 0;
}

static int read_constant(struct reader *reader, const struct atom *atom, uint64_t *value)
{
    struct suggestion suggestion = {.typed = upper_case(reader->arena, atom->text)};
    if (syscall_constant_value(suggestion.typed, value))
        return 0;
    diagnostics_error(reader->diags, atom->span, "unknown constant '%s'", atom->text);
    if (!reader->diags->newest_was_dropped)
        syscall_constant_suggest(&suggestion);
    if (!diagnostics_suggest(reader->diags, &suggestion))
        diagnostics_help(reader->diags, "write its value as a number");
    return -1;
}

/* Adds the expression's bits to `value`, and its spelling to `text`. */
static int read_bits(struct reader *reader, const struct expression *expression, uint64_t *value,
                     struct buffer *text)
{
    if (expression->kind == EXPRESSION_BIT_OR) {
        int left = read_bits(reader, expression->left, value, text);
        buffer_puts(text, " | ");
        return read_bits(reader, expression->right, value, text) < 0 ? -1 : left;
    }
    const struct atom *atom = expression->atom;
    if (!atom || atom->kind == ATOM_STRING)
        return diagnostics_error(reader->diags, expression->span,
                                 "expected a number or a constant such as AF_UNIX");
    uint64_t bits = 0;
    if ((atom->kind == ATOM_NUMBER ? read_number : read_constant)(reader, atom, &bits) < 0)
        return -1;
    *value |= bits;
    buffer_puts(text, atom->text);
    return 0;
}

static int read_value(struct reader *reader, const struct expression *expression, uint64_t *value,
                      const char **spelling)
{
    AUTO_BUFFER struct buffer text = {0};
    *value = 0;
    if (read_bits(reader, expression, value, &text) < 0)
        return -1;
    *spelling = expression->atom ? expression->atom->text
                                 : arena_printf(reader->arena, "(%s)", buffer_text(&text));
    return 0;
}

static int read_argument(struct reader *reader, const struct expression *expression,
                         unsigned *argument)
{
    static const char *const names[] = {"arg0", "arg1", "arg2", "arg3", "arg4", "arg5"};
    for (*argument = 0; *argument < COUNT_OF(names); ++*argument)
        if (atom_is(expression->atom, names[*argument]))
            return 0;
    diagnostics_error(reader->diags, expression->span, "expected an argument, from arg0 to arg5");
    return diagnostics_help(reader->diags, "for example: arg0 == AF_UNIX");
}

static const struct condition *read_comparison(struct reader *reader,
                                               const struct expression *expression)
{
    if (expression->kind < EXPRESSION_EQ) {
        diagnostics_error(reader->diags, expression->span, "expected a comparison");
        diagnostics_help(reader->diags, "for example: arg0 == AF_UNIX, or arg2 & O_CREAT != 0");
        return NULL;
    }
    struct condition *condition = arena_alloc(reader->arena, sizeof *condition);
    *condition = (struct condition){
        .kind = CONDITION_COMPARE,
        .comparison = reader->statement->unless ? comparisons[expression->kind].inverse
                                                : comparisons[expression->kind].plain,
        .mask = UINT64_MAX,
        .span = expression->span,
    };
    const struct expression *left = expression->left;
    bool masked = left->kind == EXPRESSION_MASK;
    if (read_argument(reader, masked ? left->left : left, &condition->argument) < 0)
        return NULL;
    int mask =
        masked ? read_value(reader, left->right, &condition->mask, &condition->mask_text) : 0;
    int value = read_value(reader, expression->right, &condition->value, &condition->value_text);
    return mask < 0 || value < 0 ? NULL : condition;
}

struct operand {
    const struct condition *condition;
    const char *key;
};
typedef LIST(struct operand) operand_list;

static int compare_operands(const void *left, const void *right)
{
    return strcmp(((const struct operand *)left)->key, ((const struct operand *)right)->key);
}

static void add_operand(struct arena *arena, const struct condition *joint,
                        const struct condition *condition, operand_list *operands)
{
    if (condition->kind == joint->kind) {
        add_operand(arena, joint, condition->left, operands);
        add_operand(arena, joint, condition->right, operands);
    } else {
        LIST_PUSH(arena, *operands, {condition, condition_key(arena, condition)});
    }
}

static const struct condition *read_expression(struct reader *reader,
                                               const struct expression *expression);

/* Gathers the operands of a chain of one operator, however it was bracketed. */
static int read_operands(struct reader *reader, const struct expression *chain,
                         const struct condition *joint, operand_list *operands)
{
    const struct expression *sides[] = {chain->left, chain->right};
    int result = 0;
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        if (sides[i]->kind == chain->kind) {
            result |= read_operands(reader, sides[i], joint, operands);
            continue;
        }
        const struct condition *condition = read_expression(reader, sides[i]);
        if (condition)
            add_operand(reader->arena, joint, condition, operands);
        else
            result = -1;
    }
    return result;
}

static const struct condition *read_expression(struct reader *reader,
                                               const struct expression *expression)
{
    if (expression->kind != EXPRESSION_AND && expression->kind != EXPRESSION_OR)
        return read_comparison(reader, expression);
    bool all = (expression->kind == EXPRESSION_AND) != reader->statement->unless;
    struct condition joint = {all ? CONDITION_AND : CONDITION_OR, .span = expression->span};
    operand_list operands = {0};
    if (read_operands(reader, expression, &joint, &operands) < 0 || !operands.items)
        return NULL;
    qsort(operands.items, operands.count, sizeof *operands.items, compare_operands);
    const struct condition *result = operands.items[0].condition;
    for (size_t i = 1; i < operands.count; i++) {
        if (text_equal(operands.items[i].key, operands.items[i - 1].key))
            continue;
        joint.left = result;
        joint.right = operands.items[i].condition;
        result = memcpy(arena_alloc(reader->arena, sizeof joint), &joint, sizeof joint);
    }
    return result;
}

const struct condition *read_condition(struct reader *reader)
{
    const struct expression *expression = reader->statement->condition;
    if (expression->atom_count <= MAX_CONDITION_TERMS)
        return read_expression(reader, expression);
    diagnostics_error(reader->diags, expression->span,
                      "this condition has more names and numbers than the cap of %d",
                      MAX_CONDITION_TERMS);
    return NULL;
}
