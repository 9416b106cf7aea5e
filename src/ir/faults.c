#include "ir/faults.h"

#include <inttypes.h>

FaultSite fault_site(Context *context, Access access) {
  const Tensor *tensor = access.tensor;
  int axis = access.axis;
  Names origins = {0};
  Nodes nodes = nodes_under(context, access.subscript);
  FOR_EACH (node, nodes) {
    const char *name = (*node)->op == OP_LOAD ? format_string(context, "'%s'", (*node)->tensor->name) : NULL;
    if (name && names_find(&origins, name) < 0) PUSH(context, origins, name);
  }
  const char *origin = origins.count ? format_string(context, " (from %s)", names_join(context, &origins)) : "";
  bool is_ragged = (axis > 0 && axis <= tensor->levels) || (tensor->is_last_step && tensor->shape[axis] == 1);
  FaultSite site = {tensor->name, origin, {"", ""}, axis, access.base, is_ragged ? -1 : tensor->shape[axis]};
  if (tensor->padded_axes)
    site = (FaultSite){tensor->name, "", {"", ""}, -1, access.base, -1};
  else
    advise_on_shift(context, access, site.advice);
  return site;
}

bool same_fault_site(const FaultSite *a, const FaultSite *b) {
  return a->tensor == b->tensor && a->axis == b->axis && same_string(a->origin, b->origin) &&
         same_string(a->advice[0], b->advice[0]);
}

ricci_status report_fault(ricci_error *error, const FaultSite *site, int64_t position) {
  int axis = site->axis + site->base;
  if (site->axis < 0)
    return report(error, RICCI_ERROR_BOUNDS, "a subscript of '%s' is %s", site->tensor,
                  position == NOT_A_POSITION ? "not a whole number" : "out of bounds");
  if (position == NOT_A_POSITION)
    return report(error, RICCI_ERROR_BOUNDS, "a subscript%s for axis %d of '%s' is not a whole number",
                  site->origin, axis, site->tensor);
  int64_t counted = (int64_t)((uint64_t)position + (uint64_t)site->base);
  const char *advice = site->advice[position >= 0];
  if (site->extent < 0)
    return report(error, RICCI_ERROR_BOUNDS,
                  "the subscript %" PRId64
                  "%s is out of bounds: its row of '%s' has no such position on axis %d%s",
                  counted, site->origin, site->tensor, axis, advice);
  return report(error, RICCI_ERROR_BOUNDS,
                "the subscript %" PRId64 "%s is out of bounds: axis %d of '%s' has %" PRId64
                " position%s, counted from %d%s",
                counted, site->origin, axis, site->tensor, site->extent, site->extent == 1 ? "" : "s",
                site->base, advice);
}
