#include <errno.h>
#include <string.h>

#include "cli.h"

static const char help[] =
    "Ricci compiles formulas in index notation to fused CPU and GPU kernels.\n\n"
    "  ricci eval FORMULA name=VALUE... [-o FILE]\n"
    "  ricci grad FORMULA --wrt A,B [name=VALUE...] [-o FILE]   with no values, prints the derivative\n"
    "  ricci fit FORMULA --start name=VALUE,... [--data TABLE] [name=VALUE...] [-o FILE.npz]\n"
    "  ricci minimize FORMULA --start name=VALUE,... [--data TABLE] [name=VALUE...] [-o FILE.npz]\n"
    "  ricci einsum SUBSCRIPTS VALUE... [-o FILE]               NumPy's strings, such as ab,bc->ac\n"
    "  ricci pdist METRIC x=FILE [name=VALUE] [-o FILE]         the distance of each pair of rows i < j\n"
    "  ricci neighbors x=FILE [y=FILE] radius=R [box=VALUE]     for each row of x, the rows of y near it\n"
    "  ricci explain FORMULA name=VALUE... [--wrt A,B]          kernels, workspace and generated source\n"
    "  ricci formulas [NAME]                                    lists the library, or prints one formula\n"
    "  ricci devices\n"
    "  ricci cache [clear]\n\n"
    "FORMULA is the text, a file, or the name of a library formula.\n"
    "VALUE is a number or a file: .npy, file.npz:name, a table such as CSV or TSV, .json or .jsonl.\n"
    "Ragged rows are nested lists in JSON, or an .npz with the arrays values and offsets.\n\n"
    "  -o, --output FILE          .npy, .npz, .csv, .tsv, .json or .jsonl; without it, standard output gets\n"
    "                             CSV, or JSON Lines for ragged rows\n"
    "  --outputs Y,Z              the results; by default, the names that nothing reads\n"
    "  --device cpu|cuda[:N]\n"
    "  --threads N\n"
    "  --dtype f32|f64            converts real inputs; tables are f64 by default\n"
    "  --dtype f16|bf16           computes as f32 does, and rounds the real results\n"
    "  --base 0|1                 what indices count from\n"
    "  --deterministic            no atomic additions on a GPU\n"
    "  --workspace-limit BYTES\n"
    "  --backend reference        the slow interpreter that defines the notation\n"
    "  --cuda-architecture N      explains the plan for a GPU such as 90, without one\n"
    "  --version\n\n"
    "fit fits a model such as 'y[i] ~ a * x[i]', or brings other outputs near to zero:\n"
    "  --start b=1,A=A.npy        the unknowns and their starting values, or an .npz of them\n"
    "  --data TABLE               gives the other vectors, by the names in its header line\n"
    "  --skip N --columns Y,X     lines to pass over, and names for the columns\n"
    "  --bounds b=0:1,A=0:        equal bounds fix an unknown\n"
    "  --sigma NUMBER|COLUMN|FILE divides the residuals; y=COLUMN,z=COLUMN for several outputs\n"
    "  --each s                   one independent fit for each value of that index\n"
    "  --missing omit             leaves out what is NaN, NA or empty\n"
    "  --loss poisson|huber|soft_l1|cauchy, --loss-scale S\n"
    "  --solver qr|cholesky|schur|sparse_cholesky|sparse_cg|matrix_free\n"
    "  --max-iterations N, --cost-tolerance T, --step-tolerance T, --target-cost C\n"
    "  --stderr                   standard errors also for more than 1000 unknowns, or with -o\n"
    "  --absolute-sigma           does not scale them by the residuals\n"
    "  --report                   prints intervals, correlations, statistics and warnings in place of CSV\n"
    "  --derived 'half=log(2)/k'  further quantities, with their errors\n"
    "  --predict x=VALUE          prints the model there, with its band\n"
    "  --prediction[=SIGMA]       that band is for new observations\n"
    "  --level 0.95               of intervals and bands\n"
    "  --plot [FILE.svg]          data, curve and residuals; without a file, as text on standard error\n"
    "  --axes X,Y                 the vectors to plot\n"
    "  --log x|y|xy               logarithmic axes\n"
    "  --json\n\n"
    "minimize finds a minimum of the one scalar output. It shares --start, --data, --skip, --columns,\n"
    "--bounds, --max-iterations, --stderr and --json with fit, and has:\n"
    "  --method newton|lbfgs\n"
    "  --gradient-tolerance T     as a share of the first gradient\n\n"
    "Example: ricci eval 'd[i,j] = sqrt(sum[k]((a[i,k]-b[j,k])^2))' a=a.csv b=b.npy -o d.npy\n"
    "Exit status: 0 done, 1 bad input or failure, 2 usage, 3 a fit that did not converge.";

static int print_description(ricci_status (*describe)(char **, ricci_error *)) {
  char *text;
  ricci_error error;
  if (describe(&text, &error)) return complain(EXIT_FAILED, "%s", error.message);
  puts(text);
  ricci_text_destroy(text);
  return 0;
}

static int manage_cache(const Arguments *arguments) {
  ricci_error error;
  if (arguments->operand_count > 1 ||
      (arguments->operand_count && strcmp(arguments->operands[0], "clear") != 0))
    return complain(EXIT_USAGE, "cache takes only 'clear'");
  if (arguments->operand_count && ricci_cache_clear(&error)) return complain(EXIT_FAILED, "%s", error.message);
  return print_description(ricci_cache_describe);
}

// The first line of a library formula is a comment that says what it is.
static int list_formulas(const Arguments *arguments) {
  for (int i = 0; i < arguments->operand_count; i++) {
    const char *text = ricci_library_text(arguments->operands[i]);
    if (!text)
      return complain(EXIT_FAILED, "the library has no formula '%s'; 'ricci formulas' lists them",
                      arguments->operands[i]);
    fputs(text, stdout);
  }
  for (int i = 0; !arguments->operand_count && i < ricci_library_count(); i++) {
    const char *name = ricci_library_name(i), *summary = ricci_library_text(name) + strlen("# ");
    printf("%-15s%.*s\n", name, (int)strcspn(summary, "\n"), summary);
  }
  return 0;
}

static int dispatch(const Arguments *arguments) {
  const char *command = arguments->command;
  if (!strcmp(command, "eval") || !strcmp(command, "grad") || !strcmp(command, "explain"))
    return run_formula(arguments);
  if (!strcmp(command, "fit")) return run_fit(arguments);
  if (!strcmp(command, "minimize")) return run_minimize(arguments);
  if (!strcmp(command, "einsum")) return run_einsum(arguments);
  if (!strcmp(command, "pdist")) return run_pdist(arguments);
  if (!strcmp(command, "neighbors")) return run_neighbors(arguments);
  if (!strcmp(command, "formulas")) return list_formulas(arguments);
  if (!strcmp(command, "devices")) return print_description(ricci_devices_describe);
  if (!strcmp(command, "cache")) return manage_cache(arguments);
  if (!strcmp(command, "help")) return puts(help) < 0;
  if (!strcmp(command, "version")) return printf("ricci %s\n", ricci_version()) < 0;
  return complain(EXIT_USAGE, "there is no command '%s'", command);
}

int main(int count, char **words) {
  Arguments arguments;
  int status = parse_arguments(count, words, &arguments);
  if (!status) status = dispatch(&arguments);
  if ((!status || status == EXIT_NOT_CONVERGED) && (fflush(stdout) != 0 || ferror(stdout)))
    status = complain(EXIT_FAILED, "cannot write the result: %s", strerror(errno));
  return status;
}
