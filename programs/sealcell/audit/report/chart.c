/* The report's chart of tasks over time. */
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "audit/format/timestamp.h"
#include "programs/sealcell/audit/report/report.h"

#define DAY INT64_C(86400)

/* Each divides the next, so that bars merge exactly. The last fits any four-digit year. */
static const struct {
    int64_t seconds;
    const char *name;
} scales[] = {
    {1, "second"},           {10, "10 seconds"},
    {60, "minute"},          {300, "5 minutes"},
    {900, "15 minutes"},     {3600, "hour"},
    {DAY / 4, "6 hours"},    {DAY, "day"},
    {7 * DAY, "week"},       {28 * DAY, "4 weeks"},
    {364 * DAY, "52 weeks"}, {72800 * DAY, "72,800 days"},
};

enum {
    FEWEST_SLOTS = 12,
    PLOT_TOP = 20,
    PLOT_HEIGHT = 120,
    SHORTEST_PIECE = 2
};

static void widen(struct chart *chart)
{
    int64_t ratio = scales[chart->scale + 1].seconds / scales[chart->scale].seconds;
    struct chart wider = {.scale = chart->scale + 1, .first = chart->first / ratio};
    for (size_t bar = 0; bar < chart->bars; bar++) {
        size_t into = (size_t)((chart->first + (int64_t)bar) / ratio - wider.first);
        for (size_t tone = 0; tone < TONE_COUNT; tone++)
            wider.counts[into][tone] += chart->counts[bar][tone];
        wider.bars = into + 1;
    }
    *chart = wider;
}

void chart_add(struct chart *chart, int64_t seconds, enum tone tone)
{
    if (chart->bars == 0)
        *chart = (struct chart){.first = seconds, .bars = 1};
    for (;; widen(chart)) {
        int64_t slot = seconds / scales[chart->scale].seconds;
        int64_t first = MIN(slot, chart->first);
        int64_t end = MAX(slot + 1, chart->first + (int64_t)chart->bars);
        if (end - first > MAX_BARS)
            continue;
        size_t shift = (size_t)(chart->first - first);
        memmove(chart->counts + shift, chart->counts, chart->bars * sizeof chart->counts[0]);
        memset(chart->counts, 0, shift * sizeof chart->counts[0]);
        chart->first = first;
        chart->bars = (size_t)(end - first);
        chart->counts[slot - first][tone]++;
        return;
    }
}

static uint64_t bar_total(const struct chart *chart, size_t bar)
{
    const uint64_t *counts = chart->counts[bar];
    return counts[TONE_OK] + counts[TONE_FAILED] + counts[TONE_EXCEPTION];
}

static void format_start(const struct chart *chart, size_t bar, char out[TIMESTAMP_TEXT_SIZE])
{
    int64_t width = scales[chart->scale].seconds;
    timestamp_format((chart->first + (int64_t)bar) * width * MICROSECONDS_A_SECOND, out);
    if (width >= 60)
        *strrchr(out, width >= DAY ? ' ' : ':') = '\0';
}

static void append_bar(const struct chart *chart, size_t bar, uint64_t tallest, struct buffer *page)
{
    static const char *const names[] = {"exited 0", "ended otherwise", "with exceptions"};
    double slot = 100.0 / (double)MAX(chart->bars, (size_t)FEWEST_SLOTS);
    double top = PLOT_TOP + PLOT_HEIGHT;
    char start[TIMESTAMP_TEXT_SIZE];
    format_start(chart, bar, start);
    for (size_t tone = 0; tone < TONE_COUNT; tone++) {
        uint64_t count = chart->counts[bar][tone];
        if (count == 0)
            continue;
        double height = MAX(SHORTEST_PIECE, PLOT_HEIGHT * (double)count / (double)tallest);
        top -= height;
        buffer_printf(page,
                      "<rect class=\"tone%zu\" x=\"%.2f%%\" width=\"%.2f%%\" y=\"%.1f\" "
                      "height=\"%.1f\"><title>%s: %" PRIu64 " %s</title></rect>\n",
                      tone, slot * ((double)bar + 0.1), slot * 0.8, top, height, start, count,
                      names[tone]);
    }
}

void chart_append_svg(const struct chart *chart, struct buffer *page)
{
    uint64_t tallest = 1;
    char start[TIMESTAMP_TEXT_SIZE], end[TIMESTAMP_TEXT_SIZE];
    int base = PLOT_TOP + PLOT_HEIGHT;
    for (size_t bar = 0; bar < chart->bars; bar++)
        tallest = MAX(tallest, bar_total(chart, bar));
    format_start(chart, 0, start);
    format_start(chart, MAX(chart->bars, (size_t)FEWEST_SLOTS), end);
    buffer_printf(page,
                  "<svg width=\"100%%\" height=\"%d\" role=\"img\" aria-label=\"Tasks started\">"
                  "<text y=\"%d\">%" PRIu64 " per %s</text>"
                  "<line x2=\"100%%\" y1=\"%d\" y2=\"%d\" stroke-dasharray=\"3\"/>\n",
                  base + 22, PLOT_TOP - 7, tallest, scales[chart->scale].name, PLOT_TOP, PLOT_TOP);
    for (size_t bar = 0; bar < chart->bars; bar++)
        append_bar(chart, bar, tallest, page);
    buffer_printf(page,
                  "<line x2=\"100%%\" y1=\"%d\" y2=\"%d\"/><text y=\"%d\">%s</text>"
                  "<text x=\"100%%\" y=\"%d\" text-anchor=\"end\">%s</text></svg>\n",
                  base, base, base + 17, start, base + 17, end);
}
