#include "compiler/policy/limit.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)
#define GIB (KIB * MIB)
#define TIB (KIB * GIB)
#define SECOND UINT64_C(1000)
#define HOUR (3600 * SECOND)
#define YEAR (8760 * HOUR)
#define DIGITS "0123456789"

const struct limit_kind limit_kinds[LIMIT_COUNT] = {
    [LIMIT_WALL] = {"wall", "wall_time_seconds", "wall_ms", UNIT_MILLISECONDS, 1, YEAR, "30s",
                    "time on the clock"},
    [LIMIT_CPU] = {"cpu", "cpu_seconds", "cpu_ms", UNIT_MILLISECONDS, 1, YEAR, "20s",
                   "CPU time of all processes together"},
    [LIMIT_CPUS] = {"cpus", "cpus", "cpus_thousandths", UNIT_THOUSANDTHS, 10, 4096000, "0.5",
                    "share of the processors"},
    [LIMIT_GRACE] = {"grace", "grace_seconds", "grace_ms", UNIT_MILLISECONDS, 0, HOUR, "1s",
                     "time between SIGTERM and SIGKILL"},
    [LIMIT_MEMORY] = {"memory", "memory_bytes", "memory_bytes", UNIT_BYTES, MIB, 1024 * TIB,
                      "512MiB", "memory of all processes together"},
    [LIMIT_PIDS] = {"pids", "pids", "pids", UNIT_COUNT, 1, 4000000, "128",
                    "processes and threads at one time"},
    [LIMIT_DISK] = {"disk", "disk_bytes", "disk_bytes", UNIT_BYTES, 4 * KIB, 1024 * TIB, "1GiB",
                    "bytes in the task's own folders"},
    [LIMIT_FILES] = {"files", "files", "files", UNIT_COUNT, 1, 4000000000, "100000",
                     "files in the task's own folders"},
    [LIMIT_OUTPUT] = {"output", "output_bytes", "output_bytes", UNIT_BYTES, 0, 1024 * TIB, "1MiB",
                      "bytes kept of stdout and stderr together"},
};

struct suffix {
    const char *text; /* NULL ends a table */
    uint64_t scale;
};

/* Largest first, since a value is written with the first that divides it. */
static const struct suffix size_suffixes[] = {
    {"TiB", TIB}, {"TB", 1000000000000},
    {"GiB", GIB}, {"GB", 1000000000},
    {"MiB", MIB}, {"MB", 1000000},
    {"KiB", KIB}, {"KB", 1000},
    {"B", 1},     {"t", TIB},
    {"g", GIB},   {"m", MIB},
    {"k", KIB},   {0},
};
static const struct suffix time_suffixes[] = {
    {"h", HOUR}, {"m", 60 * SECOND}, {"s", SECOND}, {"ms", 1}, {0}};

static const struct {
    const struct suffix *suffixes;
    const char *choices; /* NULL: a plain number */
} units[] = {
    [UNIT_MILLISECONDS] = {time_suffixes, "ms, s, m or h"},
    [UNIT_THOUSANDTHS] = {(const struct suffix[]){{"", 1000}, {0}}},
    [UNIT_BYTES] = {size_suffixes, "B, KiB, MiB, GiB, TiB, KB, MB, GB or TB"},
    [UNIT_COUNT] = {(const struct suffix[]){{"", 1}, {0}}},
};

static const char *format_quantity(enum limit_unit unit, uint64_t value, char out[LIMIT_TEXT_SIZE])
{
    if (unit == UNIT_THOUSANDTHS && value % 1000 != 0) {
        snprintf(out, LIMIT_TEXT_SIZE, "%" PRIu64 ".%03" PRIu64, value / 1000, value % 1000);
        for (char *last = out + strlen(out) - 1; *last == '0'; last--)
            *last = '\0';
        return out;
    }
    uint64_t multiple = value ? value : unit == UNIT_BYTES ? 1 : SECOND; /* "0B" and "0s" */
    const struct suffix *suffix = units[unit].suffixes;
    while (multiple % suffix->scale != 0)
        suffix++;
    snprintf(out, LIMIT_TEXT_SIZE, "%" PRIu64 "%s", value / suffix->scale, suffix->text);
    return out;
}

const char *limit_format(enum limit_id id, uint64_t value, char out[LIMIT_TEXT_SIZE])
{
    return format_quantity(limit_kinds[id].unit, value, out);
}

static int check_range(const struct limit_kind *kind, uint64_t value, struct error *err)
{
    char bound[LIMIT_TEXT_SIZE];
    if (value < kind->smallest)
        return error_set(err, "%s must be at least %s", kind->name,
                         format_quantity(kind->unit, kind->smallest, bound));
    if (value > kind->largest)
        return error_set(err, "%s must be at most %s", kind->name,
                         format_quantity(kind->unit, kind->largest, bound));
    return 0;
}

int limit_check_range(enum limit_id id, uint64_t value, struct error *err)
{
    return check_range(&limit_kinds[id], value, err);
}

static int bad_suffix(const struct limit_kind *kind, const char *text, const char *suffix,
                      struct error *err)
{
    const char *choices = units[kind->unit].choices;
    if (*suffix == ',')
        return error_set(err, "'%.40s' has a comma; write digits alone, with '.' for a fraction",
                         text);
    if (!choices)
        return error_set(err, "%s takes a plain number such as %s, not '%.40s'", kind->name,
                         kind->example, text);
    if (!*suffix)
        return error_set(err, "%s %.40s needs a unit; use %s, as in %s", kind->name, text, choices,
                         kind->example);
    return error_set(err, "unknown unit '%.40s' for %s; use %s", suffix, kind->name, choices);
}

/* Multiplies a decimal fraction's digits by `scale`, rounding down. */
static uint64_t scale_fraction(const char *digits, size_t count, uint64_t scale, bool *exact)
{
    uint64_t carry = 0;
    *exact = true;
    while (count-- > 0) {
        carry += (uint64_t)(digits[count] - '0') * scale;
        *exact = *exact && carry % 10 == 0;
        carry /= 10;
    }
    return carry;
}

int quantity_parse(const struct limit_kind *kind, const char *text, uint64_t *value,
                   struct error *err)
{
    size_t whole_digits = strspn(text, DIGITS);
    const char *fraction = text + whole_digits + (text[whole_digits] == '.');
    size_t fraction_digits = strspn(fraction, DIGITS);
    if (whole_digits + fraction_digits == 0)
        return error_set(err, "%s takes a value such as %s, not '%.40s'", kind->name, kind->example,
                         text);
    const char *written = fraction + fraction_digits + strspn(fraction + fraction_digits, " ");
    const struct suffix *suffix = units[kind->unit].suffixes;
    while (suffix->text && strcasecmp(suffix->text, written) != 0)
        suffix++;
    if (!suffix->text)
        return bad_suffix(kind, text, written, err);

    uint64_t total = 0;
    for (size_t i = 0; i < whole_digits && total <= kind->largest; i++)
        total = total * 10 + (uint64_t)(text[i] - '0') * suffix->scale;
    bool exact;
    total += scale_fraction(fraction, fraction_digits, suffix->scale, &exact);
    /* "files 100.000" is a hundred thousand to many readers, so it must not mean a hundred. */
    if (kind->unit == UNIT_COUNT && text[whole_digits] == '.')
        return error_set(err, "%s takes a whole number, not '%.40s'", kind->name, text);
    char step[LIMIT_TEXT_SIZE];
    if (!exact && (kind->unit != UNIT_BYTES || suffix->scale == 1))
        return error_set(err, "%s is counted in steps of %s, so '%.40s' is too fine", kind->name,
                         format_quantity(kind->unit, 1, step), text);
    if (check_range(kind, total, err) < 0)
        return -1;
    *value = total;
    return 0;
}

int limit_parse(enum limit_id id, const char *text, uint64_t *value, struct error *err)
{
    return quantity_parse(&limit_kinds[id], text, value, err);
}

json_t *limits_to_json(const struct limit limits[LIMIT_COUNT])
{
    json_t *object = json_object();
    for (size_t id = 0; id < LIMIT_COUNT; id++)
        if (limits[id].set)
            json_object_set_new(object, limit_kinds[id].record_field,
                                json_integer((json_int_t)limits[id].value));
    return object;
}

struct limit limit_from_json(const json_t *object, const char *key)
{
    return (struct limit){json_is_integer(json_object_get(object, key)),
                          (uint64_t)json_get_integer(object, key)};
}

void limits_from_json(const json_t *object, struct limit out[LIMIT_COUNT])
{
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++)
        out[id] = limit_from_json(object, limit_kinds[id].record_field);
}
