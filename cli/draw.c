// Drawing a figure, as SVG or as text. Its names come from a formula, so they hold nothing that XML reserves.
#include <math.h>
#include <string.h>

#include "plot.h"

enum { LEFT = 80, WIDTH = 620, DATA_HEIGHT = 320, RESIDUAL_HEIGHT = 130, GAP = 20, BOTTOM = 50 };
enum { TEXT_COLUMNS = 66, DATA_LINES = 18, RESIDUAL_LINES = 7 };

typedef struct {
  double low, high;
} Range;

typedef struct {
  const Series *series[2]; // the later is drawn over the earlier
  const char *name;
  Range x, y;
} Panel;

typedef struct {
  const Panel *upper, *lower; // the upper may be NULL
  const char *x_name;
} Page;

static Range widened(Range range, const double *values, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    if (isfinite(values[i])) range = (Range){fmin(range.low, values[i]), fmax(range.high, values[i])};
  return range;
}

static Range with_margin(Range range) {
  if (range.low > range.high) return (Range){-1, 1};
  double size = fmax(fabs(range.low), fabs(range.high));
  double margin = size > 0 ? fmax(0.04 * range.high - 0.04 * range.low, 1e-12 * size) : 1;
  return (Range){range.low - margin, range.high + margin};
}

// From 0 to 1 within the range.
static double share_of(Range range, double value) { return (value - range.low) / (range.high - range.low); }

static bool locate(const Panel *panel, const Series *series, int64_t i, double *x, double *y) {
  *x = share_of(panel->x, series->x[i]);
  *y = 1 - share_of(panel->y, series->y[i]);
  return *x > 0 && *x < 1 && *y > 0 && *y < 1;
}

static void draw_ticks(FILE *file, Range range, bool is_vertical, int height, bool has_labels) {
  double rough = (range.high - range.low) / (is_vertical ? height / 45.0 : 7),
         step = pow(10, floor(log10(rough)));
  step *= rough > 7 * step ? 10 : rough > 3.2 * step ? 5 : rough > 1.4 * step ? 2 : 1;
  for (int i = 0; i < 20; i++) {
    double value = (ceil(range.low / step) + i) * step, share = share_of(range, value);
    if (!(share <= 1)) break;
    double x = is_vertical ? 0 : WIDTH * share, y = is_vertical ? height * (1 - share) : 0;
    fprintf(file, "<path d='M%.1f %.1f%c%d' stroke='%s'/>", x, y, is_vertical ? 'h' : 'v',
            is_vertical ? WIDTH : height, value == 0 ? "#999" : "#e4e4e4");
    if (has_labels)
      fprintf(file, "<text x='%.1f' y='%.1f' text-anchor='%s'>%.10g</text>\n", is_vertical ? -6 : x,
              is_vertical ? y + 4 : height + 16, is_vertical ? "end" : "middle", value + 0.0);
  }
}

// Of many points on one pixel only the first is drawn, which bounds the size of the file.
static void draw_series(FILE *file, const Panel *panel, const Series *series, int height) {
  static bool is_covered[DATA_HEIGHT][WIDTH];
  memset(is_covered, 0, sizeof is_covered);
  fprintf(file, "<path fill='none' stroke='%s' stroke-width='%d' stroke-linecap='round' d='", series->color,
          series->is_line        ? 2
          : series->count > 2000 ? 3
                                 : 5);
  bool is_joined = false;
  for (int64_t i = 0; i < series->count; i++) {
    double x, y;
    bool is_inside = locate(panel, series, i, &x, &y);
    bool *pixel = is_inside ? &is_covered[(int)(y * (height - 1))][(int)(x * (WIDTH - 1))] : NULL;
    if (pixel && (series->is_line || !*pixel))
      fprintf(file, "%c%.1f %.1f%s", is_joined ? 'L' : 'M', x * WIDTH, y * height, series->is_line ? "" : "h0");
    if (pixel) *pixel = true;
    is_joined = is_inside && series->is_line;
  }
  fputs("'/>\n", file);
}

static void draw_panel(FILE *file, const Panel *panel, int top, int height, const char *x_name) {
  fprintf(file, "<g transform='translate(%d %d)'>\n", LEFT, top);
  draw_ticks(file, panel->x, false, height, x_name);
  draw_ticks(file, panel->y, true, height, true);
  fprintf(file, "<rect width='%d' height='%d' fill='none' stroke='#444'/>\n", WIDTH, height);
  fprintf(file, "<text transform='translate(%d %d) rotate(-90)' text-anchor='middle'>%s</text>\n", 16 - LEFT,
          height / 2, panel->name);
  if (x_name)
    fprintf(file, "<text x='%d' y='%d' text-anchor='middle'>%s</text>\n", WIDTH / 2, height + 38, x_name);
  for (int i = 0; i < 2 && panel->series[i]; i++) draw_series(file, panel, panel->series[i], height);
  fputs("</g>\n", file);
}

static void draw_svg(FILE *file, const void *content) {
  const Page *page = content;
  int top = page->upper ? DATA_HEIGHT + 2 * GAP : GAP, height = page->upper ? RESIDUAL_HEIGHT : DATA_HEIGHT;
  fprintf(file,
          "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' "
          "font-size='12'>\n"
          "<rect width='100%%' height='100%%' fill='white'/>\n",
          LEFT + WIDTH + GAP, top + height + BOTTOM);
  if (page->upper) draw_panel(file, page->upper, GAP, DATA_HEIGHT, NULL);
  draw_panel(file, page->lower, top, height, page->x_name);
  fputs("</svg>\n", file);
}

static int save_svg(const char *path, const Page *page) {
  ricci_error error;
  return ricci_file_write(path, draw_svg, page, &error) ? complain(EXIT_FAILED, "%s", error.message) : 0;
}

static void print_panel(const Panel *panel, int lines) {
  char cells[DATA_LINES][TEXT_COLUMNS];
  memset(cells, ' ', sizeof cells);
  // The data goes over the curve, since a cell shows only one.
  for (int s = 1; s >= 0; s--)
    for (int64_t i = 0; panel->series[s] && i < panel->series[s]->count; i++) {
      double x, y;
      if (locate(panel, panel->series[s], i, &x, &y))
        cells[(int)(y * lines)][(int)(x * TEXT_COLUMNS)] = s ? '.' : 'o';
    }
  fprintf(stderr, "%s\n", panel->name);
  for (int line = 0; line < lines; line++) {
    if (line && line < lines - 1)
      fprintf(stderr, "%10s |%.*s\n", "", TEXT_COLUMNS, cells[line]);
    else
      fprintf(stderr, "%10.4g |%.*s\n", line ? panel->y.low : panel->y.high, TEXT_COLUMNS, cells[line]);
  }
}

int draw_figure(const Figure *figure, const char *path) {
  const Range none = {INFINITY, -INFINITY};
  const Series *residuals = &figure->residuals, *data = &figure->data, *curve = &figure->curve;
  Range x = with_margin(widened(none, residuals->x, residuals->count));
  Range y = widened(none, data->y, data->count), whole = widened(y, curve->y, curve->count);
  // A pole of the curve between two points must not flatten the data.
  y = (Range){fmax(whole.low, 2 * y.low - y.high), fmin(whole.high, 2 * y.high - y.low)};
  Panel upper = {{data, curve}, figure->y_name, x, with_margin(y)};
  Panel lower = {{residuals, NULL},
                 figure->residual_name,
                 x,
                 with_margin(widened((Range){0, 0}, residuals->y, residuals->count))};
  if (path) return save_svg(path, &(Page){data->count ? &upper : NULL, &lower, figure->x_name});
  if (data->count) print_panel(&upper, DATA_LINES);
  print_panel(&lower, RESIDUAL_LINES);
  fprintf(stderr, "%12s%-*.4g%*.4g\n%*s%s\n", "", TEXT_COLUMNS / 2, x.low, TEXT_COLUMNS / 2, x.high,
          12 + TEXT_COLUMNS / 2, "", figure->x_name);
  return 0;
}
