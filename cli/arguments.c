// Options.
#include <getopt.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

int complain(int status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  fputs("ricci: ", stderr);
  vfprintf(stderr, format, values);
  fputs(status == EXIT_USAGE ? "\nTry 'ricci --help'.\n" : "\n", stderr);
  va_end(values);
  return status;
}

int parse_number(const char *option, const char *text, long long least, long long most, long long *value) {
  char *end;
  *value = strtoll(text, &end, 10);
  if (end != text && !*end && *value >= least && *value <= most) return 0;
  return complain(EXIT_USAGE, "%s takes a whole number from %lld to %lld, not '%s'", option, least, most, text);
}

static int parse_device(const char *text, DLDevice *device) {
  long long number = 0;
  bool is_gpu = strcmp(text, "cuda") == 0 || strncmp(text, "cuda:", 5) == 0;
  if (!is_gpu && strcmp(text, "cpu") != 0)
    return complain(EXIT_USAGE, "--device takes cpu, cuda or such as cuda:1, not '%s'", text);
  int status = is_gpu && text[4] ? parse_number("cuda:", text + 5, 0, 1023, &number) : 0;
  *device = (DLDevice){is_gpu ? kDLCUDA : kDLCPU, (int)number};
  return status;
}

// 16 bits are for the results. Inputs are then read as float32, so that they lose nothing that a sum would
// keep.
static int parse_dtype(const char *text, Arguments *arguments) {
  static const struct {
    const char *brief, *name;
    DLDataType type;
  } known[] = {{"f16", "float16", {kDLFloat, 16, 1}},
               {"bf16", "bfloat16", {kDLBfloat, 16, 1}},
               {"f32", "float32", {kDLFloat, 32, 1}},
               {"f64", "float64", {kDLFloat, 64, 1}}};
  for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
    if (strcmp(text, known[i].brief) != 0 && strcmp(text, known[i].name) != 0) continue;
    arguments->real_bits = known[i].type.bits == 64 ? 64 : 32;
    arguments->types.dtype = known[i].type.bits == 16 ? known[i].type : (DLDataType){0};
    return 0;
  }
  return complain(EXIT_USAGE, "--dtype takes f32 or f64, or for results f16 or bf16, not '%s'", text);
}

static int take_option(int option, char *text, Arguments *arguments) {
  long long number = 0;
  int status = 0;
  switch (option) {
  case 'o': arguments->output = text; break;
  case 'w': arguments->variables = text; break;
  case 'O': arguments->outputs = text; break;
  case 'h': arguments->command = "help"; break;
  case 'V': arguments->command = "version"; break;
  case 'D': arguments->plan.deterministic = true; break;
  case 'd': return parse_device(text, &arguments->plan.device);
  case 't':
    status = parse_number("--threads", text, 1, 4096, &number);
    arguments->plan.threads = (int)number;
    break;
  case 'b':
    status = parse_number("--base", text, 0, 1, &number);
    arguments->base = (int)number;
    break;
  case 'a':
    status = parse_number("--cuda-architecture", text, 50, 999, &number);
    arguments->plan.cuda_architecture = (int)number;
    break;
  case 'l':
    status = parse_number("--workspace-limit", text, 1, 1LL << 60, &number);
    arguments->plan.workspace_limit = (size_t)number;
    break;
  case 'B':
    arguments->plan.backend = strcmp(text, "reference") == 0 ? RICCI_BACKEND_REFERENCE : RICCI_BACKEND_COMPILED;
    return arguments->plan.backend || strcmp(text, "compiled") == 0
               ? 0
               : complain(EXIT_USAGE, "--backend takes compiled or reference, not '%s'", text);
  default: return parse_dtype(text, arguments);
  }
  return status;
}

// The file of --plot may be left out, so the next word is one only if it looks like a picture's name.
static bool is_picture(const char *word) {
  const char *ending = strrchr(word, '.');
  return ending && word[0] != '-' && strlen(ending) == 4 && strcasestr(".svg.png.pdf.jpg.eps", ending);
}

int parse_arguments(int count, char **words, Arguments *arguments) {
  static const struct option options[] = {{"output", required_argument, NULL, 'o'},
                                          {"wrt", required_argument, NULL, 'w'},
                                          {"outputs", required_argument, NULL, 'O'},
                                          {"device", required_argument, NULL, 'd'},
                                          {"threads", required_argument, NULL, 't'},
                                          {"dtype", required_argument, NULL, 'T'},
                                          {"base", required_argument, NULL, 'b'},
                                          {"backend", required_argument, NULL, 'B'},
                                          {"workspace-limit", required_argument, NULL, 'l'},
                                          {"cuda-architecture", required_argument, NULL, 'a'},
                                          {"deterministic", no_argument, NULL, 'D'},
                                          {"start", required_argument, NULL, 'F'},
                                          {"data", required_argument, NULL, 'F'},
                                          {"skip", required_argument, NULL, 'F'},
                                          {"columns", required_argument, NULL, 'F'},
                                          {"bounds", required_argument, NULL, 'F'},
                                          {"loss", required_argument, NULL, 'F'},
                                          {"loss-scale", required_argument, NULL, 'F'},
                                          {"solver", required_argument, NULL, 'F'},
                                          {"max-iterations", required_argument, NULL, 'F'},
                                          {"cost-tolerance", required_argument, NULL, 'F'},
                                          {"step-tolerance", required_argument, NULL, 'F'},
                                          {"target-cost", required_argument, NULL, 'F'},
                                          {"plot", optional_argument, NULL, 'F'},
                                          {"axes", required_argument, NULL, 'F'},
                                          {"log", required_argument, NULL, 'F'},
                                          {"sigma", required_argument, NULL, 'F'},
                                          {"missing", required_argument, NULL, 'F'},
                                          {"each", required_argument, NULL, 'F'},
                                          {"report", no_argument, NULL, 'F'},
                                          {"level", required_argument, NULL, 'F'},
                                          {"derived", required_argument, NULL, 'F'},
                                          {"predict", required_argument, NULL, 'F'},
                                          {"prediction", optional_argument, NULL, 'F'},
                                          {"json", no_argument, NULL, 'F'},
                                          {"stderr", no_argument, NULL, 'F'},
                                          {"absolute-sigma", no_argument, NULL, 'F'},
                                          {"method", required_argument, NULL, 'F'},
                                          {"gradient-tolerance", required_argument, NULL, 'F'},
                                          {"help", no_argument, NULL, 'h'},
                                          {"version", no_argument, NULL, 'V'},
                                          {NULL, 0, NULL, 0}};
  *arguments = (Arguments){
      .plan = {.size = sizeof arguments->plan}, .types = {.size = sizeof arguments->types}, .fit.level = 0.95};
  opterr = 0;
  for (int option, found = 0; (option = getopt_long(count, words, ":o:h", options, &found)) != -1;) {
    if (option == ':') return complain(EXIT_USAGE, "%s needs a value", words[optind - 1]);
    if (option == '?')
      return optopt ? complain(EXIT_USAGE, "there is no option -%c", optopt)
                    : complain(EXIT_USAGE, "there is no option %s", words[optind - 1]);
    char *text = optarg;
    if (option == 'F' && !text && options[found].has_arg && optind < count && is_picture(words[optind]))
      text = words[optind++];
    int status = option == 'F' ? take_fit_option(options[found].name, text, &arguments->fit)
                               : take_option(option, text, arguments);
    if (status) return status;
  }
  if (arguments->command) return 0;
  if (optind == count)
    return complain(EXIT_USAGE, "name a command: eval, grad, einsum, pdist, neighbors, fit, minimize, explain, "
                                "formulas, devices or cache");
  arguments->command = words[optind];
  const FitArguments *fit = &arguments->fit;
  bool fits = !strcmp(arguments->command, "fit"), minimizes = !strcmp(arguments->command, "minimize");
  if (fit->minimize_option && !minimizes)
    return complain(EXIT_USAGE, "--%s belongs to the command minimize", fit->minimize_option);
  if (fit->fit_option ? !fits : fit->shared_option && !fits && !minimizes)
    return complain(EXIT_USAGE, "--%s belongs to the command fit",
                    fit->fit_option ? fit->fit_option : fit->shared_option);
  if (fit->adds_noise && !fit->places.count) return complain(EXIT_USAGE, "--prediction needs --predict");
  if (arguments->types.dtype.bits && (fits || minimizes))
    return complain(EXIT_USAGE, "a fit needs more than 16 bits: use --dtype f32 or f64");
  arguments->operands = words + optind + 1;
  arguments->operand_count = count - optind - 1;
  return 0;
}
