// Ceres on the fits, as a program that bench/fit_ceres.py builds and drives. It reads float64 numbers from
// standard input and writes the seconds of each solve, then the unknowns.
//
//   fit_ceres NIST_NAME|F2|F4|plane|space SOLVER THREADS TARGET_COST REPEATS
#include <ceres/ceres.h>
#include <ceres/rotation.h>

#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

using Numbers = std::vector<double>;

// Each array comes after its length.
static Numbers read_numbers() {
  double count = 0;
  Numbers numbers(std::fread(&count, sizeof count, 1, stdin) ? size_t(count) : 0);
  numbers.resize(std::fread(numbers.data(), sizeof count, numbers.size(), stdin));
  return numbers;
}

template <class Model> struct Curve {
  Model model;
  Numbers y = read_numbers(), x = read_numbers(), x2 = read_numbers();
  template <class T> bool operator()(const T *b, T *r) const {
    for (size_t i = 0; i < y.size(); i++) r[i] = model(b, y[i], x[i], x2[i]);
    return true;
  }
};

// All residuals are one block, to spare Ceres the bookkeeping of a block for each.
template <int UNKNOWNS, class Model>
static void add_curve(ceres::Problem &problem, Numbers &unknowns, Model model) {
  auto *curve = new Curve<Model>{model};
  auto *cost =
      new ceres::AutoDiffCostFunction<Curve<Model>, ceres::DYNAMIC, UNKNOWNS>(curve, int(curve->y.size()));
  problem.AddResidualBlock(cost, nullptr, unknowns.data());
}

struct MatrixElement {
  double x, y;
  template <class T> bool operator()(const T *own, const T *diagonal, T *r) const {
    *r = (own[0] - own[0] * own[1] - diagonal[1]) / (x + 1) - y;
    return true;
  }
  template <class T> bool operator()(const T *own, T *r) const { return (*this)(own, own, r); }
};

// The elements of A and B come in pairs.
static void add_matrices(ceres::Problem &problem, Numbers &unknowns) {
  Numbers x = read_numbers(), y = read_numbers();
  size_t size = size_t(std::sqrt(x.size()));
  for (size_t k = 0; k < x.size(); k++) {
    double *own = &unknowns[2 * k], *diagonal = &unknowns[2 * (k / size) * (size + 1)];
    auto *element = new MatrixElement{x[k], y[k]};
    if (own == diagonal)
      problem.AddResidualBlock(new ceres::AutoDiffCostFunction<MatrixElement, 1, 2>(element), nullptr, own);
    else
      problem.AddResidualBlock(new ceres::AutoDiffCostFunction<MatrixElement, 1, 2, 2>(element), nullptr, own,
                               diagonal);
  }
}

struct Observation {
  double seen[2];
  template <class T> bool operator()(const T *camera, const T *point, T *r) const {
    T moved[3];
    ceres::AngleAxisRotatePoint(camera, point, moved);
    T depth = -(moved[2] + camera[5]),
      image[] = {(moved[0] + camera[3]) / depth, (moved[1] + camera[4]) / depth};
    T radius = image[0] * image[0] + image[1] * image[1];
    T scale = camera[6] * (1.0 + radius * (camera[7] + radius * camera[8]));
    for (int a = 0; a < 2; a++) r[a] = scale * image[a] - seen[a];
    return true;
  }
};

static void add_scene(ceres::Problem &problem, Numbers &unknowns, ceres::ParameterBlockOrdering &ordering) {
  Numbers cameras = read_numbers(), points = read_numbers(), seen = read_numbers();
  double *first_point = &unknowns[9 * size_t(1 + *std::max_element(cameras.begin(), cameras.end()))];
  for (size_t k = 0; k < cameras.size(); k++) {
    double *camera = &unknowns[9 * size_t(cameras[k])], *point = first_point + 3 * size_t(points[k]);
    auto *observation = new Observation{{seen[2 * k], seen[2 * k + 1]}};
    problem.AddResidualBlock(new ceres::AutoDiffCostFunction<Observation, 2, 9, 3>(observation), nullptr,
                             camera, point);
    ordering.AddElementToGroup(point, 0);
    ordering.AddElementToGroup(camera, 1);
  }
}

// A pose is its position, and then an angle or a unit quaternion.
template <int D> struct Edge {
  Eigen::Matrix<double, D, D> turn;
  Eigen::Matrix<double, D, 1> move;
  double kappa, tau;
  template <class T> static Eigen::Matrix<T, D, D> rotation(const T *pose) {
    if constexpr (D == 2)
      return Eigen::Rotation2D<T>(pose[2]).toRotationMatrix();
    else
      return Eigen::Map<const Eigen::Quaternion<T>>(pose + 3).toRotationMatrix();
  }
  template <class T> bool operator()(const T *from, const T *to, T *r) const {
    using Position = Eigen::Matrix<T, D, 1>;
    const Eigen::Matrix<T, D, D> own = rotation(from);
    Eigen::Map<Eigen::Matrix<T, D, D>>{r} = (rotation(to) - own * turn) * T(kappa);
    Eigen::Map<Position>{r + D * D} = (Position(to) - Position(from) - own * move) * T(tau);
    return true;
  }
};

template <int D> static void add_poses(ceres::Problem &problem, Numbers &unknowns) {
  constexpr int SIZE = D == 2 ? 3 : 7;
  Numbers from = read_numbers(), to = read_numbers(), turns = read_numbers(), moves = read_numbers();
  Numbers kappa = read_numbers(), tau = read_numbers();
  for (size_t k = 0; k < from.size(); k++) {
    auto *edge = new Edge<D>{Eigen::Matrix<double, D, D, Eigen::RowMajor>(&turns[D * D * k]),
                             Eigen::Matrix<double, D, 1>(&moves[D * k]), kappa[k], tau[k]};
    problem.AddResidualBlock(new ceres::AutoDiffCostFunction<Edge<D>, D * D + D, SIZE, SIZE>(edge), nullptr,
                             &unknowns[SIZE * size_t(from[k])], &unknowns[SIZE * size_t(to[k])]);
  }
  using Rigid = ceres::ProductManifold<ceres::EuclideanManifold<3>, ceres::EigenQuaternionManifold>;
  for (size_t k = 0; D == 3 && k < unknowns.size(); k += SIZE) problem.SetManifold(&unknowns[k], new Rigid);
}

struct StopAtCost : ceres::IterationCallback {
  double target = 0;
  ceres::CallbackReturnType operator()(const ceres::IterationSummary &summary) override {
    return summary.step_is_successful && summary.cost <= target ? ceres::SOLVER_TERMINATE_SUCCESSFULLY
                                                                : ceres::SOLVER_CONTINUE;
  }
};

int main(int count, char **words) {
  if (count != 6) return 2;
  const std::string name = words[1];
  const Numbers start = read_numbers();
  Numbers unknowns = start;
  ceres::Problem problem;
  ceres::ParameterBlockOrdering ordering;
  ceres::Solver::Options options;
  StopAtCost stop;
  // Written by the driver from bench/nist.py: a call of add_curve for each name.
#include "nist_models.h"
  if (name == "F4") add_scene(problem, unknowns, ordering);
  if (name == "plane" || name == "space") {
    (name == "plane" ? add_poses<2> : add_poses<3>)(problem, unknowns);
    options.initial_trust_region_radius = read_numbers().at(0);
  }
  if (name == "F2") {
    add_matrices(problem, unknowns);
    // Damping by the diagonal does not get there, so it is the same for all unknowns.
    options.jacobi_scaling = false;
    options.min_lm_diagonal = options.max_lm_diagonal = 1;
  }
  ceres::StringToLinearSolverType(words[2], &options.linear_solver_type);
  if (options.linear_solver_type == ceres::ITERATIVE_SCHUR) options.preconditioner_type = ceres::SCHUR_JACOBI;
  options.num_threads = std::stoi(words[3]);
  stop.target = std::stod(words[4]);
  if (stop.target > 0) options.callbacks.push_back(&stop);
  options.function_tolerance = options.gradient_tolerance = options.parameter_tolerance = 1e-18;
  options.max_num_iterations = stop.target > 0 ? 100 : 10000;
  options.logging_type = ceres::SILENT;
  FLAGS_minloglevel = google::GLOG_FATAL;
  for (int repeat = 0; repeat < std::stoi(words[5]); repeat++) {
    std::copy(start.begin(), start.end(), unknowns.begin());
    if (ordering.NumElements())
      options.linear_solver_ordering = std::make_shared<ceres::ParameterBlockOrdering>(ordering);
    ceres::Solver::Summary summary;
    auto before = std::chrono::steady_clock::now();
    ceres::Solve(options, &problem, &summary);
    double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - before).count();
    std::fwrite(&seconds, sizeof seconds, 1, stdout);
  }
  std::fwrite(unknowns.data(), sizeof(double), unknowns.size(), stdout);
}
