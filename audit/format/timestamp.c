#include "audit/format/timestamp.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    MINUTE = 60,
    HOUR = 60 * MINUTE,
    DAY = 24 * HOUR,
    MAX_AGE_DIGITS = 7
};

static bool take_number(const char **at, int digits, int max, int *out)
{
    for (*out = 0; digits > 0; digits--, (*at)++) {
        if (!isdigit((unsigned char)**at))
            return false;
        *out = *out * 10 + (**at - '0');
    }
    return *out <= max;
}

static bool take_one_of(const char **at, const char *characters)
{
    bool found = **at && strchr(characters, **at);
    *at += found;
    return found;
}

static bool parse_age(const char *text, int64_t *out)
{
    static const char units[] = "smhdw";
    static const int seconds[] = {1, MINUTE, HOUR, DAY, 7 * DAY};
    size_t digits = strspn(text, "0123456789");
    const char *unit = text[digits] ? strchr(units, text[digits]) : NULL;
    if (digits == 0 || digits > MAX_AGE_DIGITS || !unit || text[digits + 1])
        return false;
    *out = (time(NULL) - strtoll(text, NULL, 10) * seconds[unit - units]) * MICROSECONDS_A_SECOND;
    return true;
}

static bool take_date(const char **at, int64_t *seconds)
{
    int year, month, day;
    if (!take_number(at, 4, 9999, &year) || !take_one_of(at, "-") ||
        !take_number(at, 2, 12, &month) || !take_one_of(at, "-") || !take_number(at, 2, 31, &day))
        return false;
    struct tm date = {.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day};
    *seconds = timegm(&date);
    return date.tm_mon == month - 1 && date.tm_mday == day; /* timegm rolls 30 February over */
}

static bool take_hour_and_minute(const char **at, int64_t *seconds)
{
    int hour, minute;
    if (!take_number(at, 2, 23, &hour) || !take_one_of(at, ":") || !take_number(at, 2, 59, &minute))
        return false;
    *seconds = (int64_t)hour * HOUR + (int64_t)minute * MINUTE;
    return true;
}

static bool take_time_of_day(const char **at, int64_t *microseconds)
{
    int64_t clock = 0, offset = 0, fraction = 0;
    int second = 0;
    if (!take_hour_and_minute(at, &clock) ||
        (take_one_of(at, ":") && !take_number(at, 2, 60, &second)))
        return false;
    if (take_one_of(at, "."))
        for (int64_t worth = MICROSECONDS_A_SECOND / 10; isdigit((unsigned char)**at); worth /= 10)
            fraction += (*(*at)++ - '0') * worth;
    int sign = **at == '-' ? -1 : 1;
    if (!take_one_of(at, "Zz") && !(take_one_of(at, "+-") && take_hour_and_minute(at, &offset)))
        return false;
    *microseconds = (clock + second - sign * offset) * MICROSECONDS_A_SECOND + fraction;
    return true;
}

bool timestamp_parse(const char *text, bool ends_day, int64_t *out)
{
    int64_t day = 0;
    int64_t into_day = ends_day ? DAY * MICROSECONDS_A_SECOND : 0;
    if (parse_age(text, out))
        return true;
    if (!take_date(&text, &day) ||
        (take_one_of(&text, "Tt ") && !take_time_of_day(&text, &into_day)) || *text)
        return false;
    *out = day * MICROSECONDS_A_SECOND + into_day;
    return true;
}

void timestamp_format(int64_t timestamp, char out[TIMESTAMP_TEXT_SIZE])
{
    time_t seconds = timestamp / MICROSECONDS_A_SECOND;
    struct tm utc = {0};
    gmtime_r(&seconds, &utc);
    snprintf(out, TIMESTAMP_TEXT_SIZE, "%04d-%02d-%02d %02d:%02d:%02d", utc.tm_year + 1900,
             utc.tm_mon + 1, utc.tm_mday, utc.tm_hour, utc.tm_min, utc.tm_sec);
}
