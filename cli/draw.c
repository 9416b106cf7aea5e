// Drawing a figure, as SVG or as text. Its names come from a formula, so they hold nothing that XML reserves.
#include <math.h>
#include <string.h>

#include "plot.h"

enum { LEFT = 80, WIDTH = 620, DATA_HEIGHT = 320, RESIDUAL_HEIGHT = 130, GAP = 20, BOTTOM = 50 };
enum { TEXT_COLUMNS = 66, DATA_LINES = 18, RESIDUAL_LINES = 7 };
enum { MOST_BARS = 2000 };

typedef struct {
  double low, high; // on a logarithmic axis, the powers of 10
  bool is_log;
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

static double place_of(Range range, double value) { return range.is_log ? log10(value) : value; }
static double value_at(Range range, double place) { return range.is_log ? pow(10, place) : place; }

// The values may be NULL.
static Range widened(Range range, const double *values, int64_t count) {
  for (int64_t i = 0; values && i < count; i++) {
    double place = place_of(range, values[i]);
    if (isfinite(place)) range = (Range){fmin(range.low, place), fmax(range.high, place), range.is_log};
  }
  return range;
}

static Range with_margin(Range range) {
  if (range.low > range.high) return (Range){-1, 1, range.is_log};
  double size = fmax(fabs(range.low), fabs(range.high));
  double margin = size > 0 ? fmax(0.04 * range.high - 0.04 * range.low, 1e-12 * size) : 1;
  return (Range){range.low - margin, range.high + margin, range.is_log};
}

// From 0 to 1 within the range.
static double share_of(Range range, double value) {
  return (place_of(range, value) - range.low) / (range.high - range.low);
}

static bool locate(const Panel *panel, const Series *series, int64_t i, double *x, double *y) {
  *x = share_of(panel->x, series->x[i]);
  *y = 1 - share_of(panel->y, series->y[i]);
  return *x > 0 && *x < 1 && *y > 0 && *y < 1;
}

typedef struct {
  Range range;
  bool is_vertical, has_labels;
  int height;
} Axis;

static void draw_tick(FILE *file, const Axis *axis, double value, bool is_labelled) {
  double share = share_of(axis->range, value);
  if (!(share >= 0 && share <= 1)) return;
  bool is_vertical = axis->is_vertical;
  double x = is_vertical ? 0 : WIDTH * share, y = is_vertical ? axis->height * (1 - share) : 0;
  fprintf(file, "<path d='M%.1f %.1f%c%d' stroke='%s'/>", x, y, is_vertical ? 'h' : 'v',
          is_vertical ? WIDTH : axis->height,
          value == 0    ? "#999"
          : is_labelled ? "#e4e4e4"
                        : "#f2f2f2");
  if (axis->has_labels && is_labelled)
    fprintf(file, "<text x='%.1f' y='%.1f' text-anchor='%s'>%.*g</text>\n", is_vertical ? -6 : x,
            is_vertical ? y + 4 : axis->height + 16, is_vertical ? "end" : "middle",
            axis->range.is_log && axis->range.high - axis->range.low >= 1 ? 5 : 10, value + 0.0);
}

// A logarithmic axis of less than a decade has even steps too.
static void draw_ticks(FILE *file, const Axis *axis) {
  Range range = axis->range;
  double wanted = axis->is_vertical ? axis->height / 45.0 : 7, decades = range.high - range.low;
  if (range.is_log && decades >= 1) {
    int step = (int)ceil(decades / wanted);
    for (int power = (int)floor(range.low / step) * step; power <= range.high; power += step)
      for (int digit = 1; digit <= (step > 1 ? 1 : 9); digit++)
        draw_tick(file, axis, digit * pow(10, power),
                  digit == 1 || (decades < 3 && (digit == 2 || digit == 5)));
    return;
  }
  double low = value_at(range, range.low), rough = (value_at(range, range.high) - low) / wanted;
  double step = pow(10, floor(log10(rough)));
  step *= rough > 7 * step ? 10 : rough > 3.2 * step ? 5 : rough > 1.4 * step ? 2 : 1;
  for (int i = 0; i < 20; i++) draw_tick(file, axis, (ceil(low / step) + i) * step, true);
}

// What lies outside the panel, or below 0 on a logarithmic axis, is at its edge.
static double pixel_of(const Panel *panel, double value, int height) {
  return height * (1 - fmin(1, fmax(0, share_of(panel->y, value))));
}

static bool has_extent(const Panel *panel, const Series *series, int64_t i) {
  return !isnan(series->low[i] + series->high[i]) && isfinite(share_of(panel->x, series->x[i]));
}

static void draw_bars(FILE *file, const Panel *panel, const Series *series, int height) {
  fprintf(file, "<path class='bars' stroke='%s' d='", series->color);
  for (int64_t i = 0; i < series->count; i++)
    if (has_extent(panel, series, i))
      fprintf(file, "M%.1f %.1fV%.1f", WIDTH * share_of(panel->x, series->x[i]),
              pixel_of(panel, series->low[i], height), pixel_of(panel, series->high[i], height));
  fputs("'/>\n", file);
}

static void draw_band(FILE *file, const Panel *panel, const Series *series, int height) {
  fprintf(file, "<polygon class='band' fill='%s' fill-opacity='0.3' points='", series->color);
  for (int64_t step = 0; step < 2 * series->count; step++) {
    int64_t i = step < series->count ? step : 2 * series->count - 1 - step;
    if (has_extent(panel, series, i))
      fprintf(file, "%.1f,%.1f ", WIDTH * share_of(panel->x, series->x[i]),
              pixel_of(panel, i == step ? series->low[i] : series->high[i], height));
  }
  fputs("'/>\n", file);
}

// Of many points on one pixel only the first is drawn, which bounds the size of the file.
static void draw_series(FILE *file, const Panel *panel, const Series *series, int height) {
  static bool is_covered[DATA_HEIGHT][WIDTH];
  memset(is_covered, 0, sizeof is_covered);
  if (series->low && series->count <= MOST_BARS)
    (series->is_line ? draw_band : draw_bars)(file, panel, series, height);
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
  draw_ticks(file, &(Axis){panel->x, false, x_name, height});
  draw_ticks(file, &(Axis){panel->y, true, true, height});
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
      fprintf(stderr, "%10.4g |%.*s\n", value_at(panel->y, line ? panel->y.low : panel->y.high), TEXT_COLUMNS,
              cells[line]);
  }
}

int draw_figure(const Figure *figure, const char *path) {
  const Series *residuals = &figure->residuals, *data = &figure->data, *curve = &figure->curve;
  Range x =
      with_margin(widened((Range){INFINITY, -INFINITY, figure->is_log_x}, residuals->x, residuals->count));
  Range y = widened((Range){INFINITY, -INFINITY, figure->is_log_y}, data->y, data->count);
  Range whole = widened(widened(y, curve->y, curve->count), data->high, data->count);
  if (!y.is_log) whole = widened(whole, data->low, data->count);
  // A pole of the curve between two points must not flatten the data.
  y = (Range){fmax(whole.low, 2 * y.low - y.high), fmin(whole.high, 2 * y.high - y.low), y.is_log};
  Panel upper = {{data, curve}, figure->y_name, x, with_margin(y)};
  Panel lower = {{residuals, NULL},
                 figure->residual_name,
                 x,
                 with_margin(widened((Range){0, 0, false}, residuals->y, residuals->count))};
  if (path) return save_svg(path, &(Page){data->count ? &upper : NULL, &lower, figure->x_name});
  if (data->count) print_panel(&upper, DATA_LINES);
  print_panel(&lower, RESIDUAL_LINES);
  fprintf(stderr, "%12s%-*.4g%*.4g\n%*s%s\n", "", TEXT_COLUMNS / 2, value_at(x, x.low), TEXT_COLUMNS / 2,
          value_at(x, x.high), 12 + TEXT_COLUMNS / 2, "", figure->x_name);
  return 0;
}
