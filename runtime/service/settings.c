#include "runtime/service/settings.h"

#include <stdio.h>

#include "compiler/policy/limit.h"

#define SECOND UINT64_C(1000)
#define HOUR (3600 * SECOND)
#define MIB (UINT64_C(1) << 20)

enum {
    MAX_FIELDS = 32
};

#define COUNT(field, least, max)                                                                   \
    {                                                                                              \
        field, .unit = UNIT_COUNT, .smallest = (least), .largest = (max), .example = "8"           \
    }
#define TIME(field, least, max)                                                                    \
    {                                                                                              \
        field, .unit = UNIT_MILLISECONDS, .smallest = (least), .largest = (max), .example = "30s"  \
    }
#define SIZE(field, least, max)                                                                    \
    {                                                                                              \
        field, .unit = UNIT_BYTES, .smallest = (least), .largest = (max), .example = "1GiB"        \
    }

static const struct setting {
    enum settings_group group;
    struct limit_kind kind;
    uint64_t fallback;
} settings[] = {
    {SETTINGS_SERVICE, COUNT("running", 1, 1024), 32},
    {SETTINGS_SERVICE, COUNT("connections", 4, 16384), 1024},
    {SETTINGS_SERVICE, TIME("client_timeout", 100, HOUR), 30 * SECOND},
    {SETTINGS_SERVICE, TIME("drain", 0, 24 * HOUR), 30 * SECOND},
    {SETTINGS_SERVICE, TIME("keep_results", SECOND, 8760 * HOUR), HOUR},
    {SETTINGS_TENANT, COUNT("share", 1, 1000), 1},
    {SETTINGS_QUOTAS, COUNT("running", 1, 1024), 32},
    {SETTINGS_QUOTAS, COUNT("queued", 0, 10000), 256},
    {SETTINGS_QUOTAS, COUNT("tasks_per_minute", 1, 10000000), 10000000},
    {SETTINGS_QUOTAS, COUNT("cells", 0, 1024), 16},
    {SETTINGS_QUOTAS, TIME("cell_idle", 100, 8760 * HOUR), HOUR},
    {SETTINGS_QUOTAS, COUNT("cell_changes_per_minute", 1, 10000000), 10000000},
    {SETTINGS_QUOTAS, SIZE("cell_output_bytes", MIB, MIB * 1024 * 1024), 256 * MIB},
    {SETTINGS_QUOTAS, COUNT("kept_cells", 0, 10000), 64},
    {SETTINGS_QUOTAS, SIZE("kept_cell_bytes", MIB, MIB * 1024 * 1024 * 1024), 16384 * MIB},
    {SETTINGS_QUOTAS, TIME("cell_expiry", SECOND, 8760 * HOUR), 720 * HOUR},
    {SETTINGS_QUOTAS, COUNT("workspaces", 0, 100000), 16},
    {SETTINGS_QUOTAS, SIZE("workspace_bytes", MIB, MIB * 1024 * 1024 * 1024), 16384 * MIB},
    {SETTINGS_QUOTAS, COUNT("results", 1, 1000000), 10000},
    {SETTINGS_QUOTAS, SIZE("result_bytes", MIB, MIB * 1024 * 1024 * 1024), 4096 * MIB},
    {SETTINGS_POOL, COUNT("min", 0, 256), 0},
    {SETTINGS_POOL, COUNT("max", 0, 256), 4},
    {SETTINGS_POOL, TIME("idle", 100, 24 * HOUR), 300 * SECOND},
};

static int read_value(const struct setting *setting, const json_t *given, uint64_t *value,
                      struct error *err)
{
    char digits[LIMIT_TEXT_SIZE];
    *value = setting->fallback;
    if (!given || json_is_null(given))
        return 0;
    snprintf(digits, sizeof digits, "%.15g", json_number_value(given));
    if (!json_is_number(given) && !json_is_string(given))
        return error_set(err, "%s takes a value such as %s", setting->kind.name,
                         setting->kind.example);
    return quantity_parse(&setting->kind, json_is_string(given) ? json_string_value(given) : digits,
                          value, err);
}

json_t *settings_read(enum settings_group group, const json_t *given, const char *const *others,
                      struct error *err)
{
    const char *fields[MAX_FIELDS] = {0};
    size_t count = 0;
    while (others && *others)
        fields[count++] = *others++;
    AUTO_JSON *read = json_object();
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const char *name = settings[i].kind.name;
        uint64_t value;
        if (settings[i].group != group)
            continue;
        fields[count++] = name;
        if (read_value(&settings[i], json_object_get(given, name), &value, err) < 0)
            return NULL;
        json_object_set_new(read, name, json_integer((json_int_t)value));
    }
    return given && json_check_fields(given, fields, err) < 0 ? NULL : json_incref(read);
}
