// Jacobi's iteration for Laplace's equation on GPUs. MPI gets device pointers: rows of the halo are
// contiguous, columns are a vector type, and the residual is reduced in place.
//
//   nvcc -ccbin mpicxx -O2 jacobi.cu -o jacobi
//   mpirun -n 2 env LD_PRELOAD=/path/to/libpinion.so ./jacobi [SIZE [ITERATIONS]]
//
// It solves twice, with the grid of ranks upright and on its side, so that even two ranks exchange
// both rows and columns. Each answer is compared with one that the host computes without MPI.

#include <cuda_runtime.h>
#include <mpi.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#define CUDA(call) check(call, #call)

namespace {

constexpr double kTolerance = 1e-9;  // The device adds up the residual in no particular order.

void check(cudaError_t error, const char* call) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "jacobi: %s: %s\n", call, cudaGetErrorString(error));
  std::exit(1);  // The launcher ends the job. MPI_Abort can outrun the message.
}

// A rectangle of the grid. In memory it has a halo one cell wide, and its own cells count from 1.
struct Tile {
  int top, left;
  int rows, columns;

  __host__ __device__ size_t at(int row, int column) const {
    return static_cast<size_t>(row) * (columns + 2) + column;
  }
  size_t cells() const { return at(rows + 2, 0); }
};

struct Solution {
  std::vector<double> values;
  double residual;  // The sum of the squared changes in the last iteration, over the whole grid.
};

// Rough everywhere, so that a halo that is stale or misplaced changes the answer at once.
std::vector<double> initial_values(const Tile& tile) {
  std::vector<double> values(tile.cells());
  for (int row = 0; row < tile.rows + 2; ++row) {
    for (int column = 0; column < tile.columns + 2; ++column) {
      values[tile.at(row, column)] = std::sin(0.37 * (tile.top + row) * (tile.left + column + 3));
    }
  }
  return values;
}

// Updates one cell, and returns the square of its change.
__host__ __device__ double relax(const Tile& tile, const double* old, double* fresh, int row,
                                 int column) {
  const size_t cell = tile.at(row, column);
  fresh[cell] = 0.25 * (old[tile.at(row - 1, column)] + old[tile.at(row + 1, column)] +
                        old[cell - 1] + old[cell + 1]);
  return (fresh[cell] - old[cell]) * (fresh[cell] - old[cell]);
}

// A block of threads takes a row.
__global__ void sweep(Tile tile, const double* old, double* fresh, double* residual) {
  double sum = 0;
  for (int column = 1 + threadIdx.x; column <= tile.columns; column += blockDim.x) {
    sum += relax(tile, old, fresh, 1 + blockIdx.x, column);
  }
  atomicAdd(residual, sum);
}

// Sends the edges that `step` cells separate from their halos to the neighbours along one axis.
void exchange(MPI_Comm grid, int axis, MPI_Datatype edge, double* first, double* last,
              size_t step) {
  int before = MPI_PROC_NULL, after = MPI_PROC_NULL;
  MPI_Request requests[4];
  MPI_Cart_shift(grid, axis, 1, &before, &after);
  MPI_Irecv(first - step, 1, edge, before, 0, grid, &requests[0]);
  MPI_Irecv(last + step, 1, edge, after, 0, grid, &requests[1]);
  MPI_Isend(first, 1, edge, before, 0, grid, &requests[2]);
  MPI_Isend(last, 1, edge, after, 0, grid, &requests[3]);
  MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

double* on_device(const std::vector<double>& values) {
  double* copy = nullptr;
  CUDA(cudaMalloc(&copy, values.size() * sizeof(double)));
  CUDA(cudaMemcpy(copy, values.data(), values.size() * sizeof(double), cudaMemcpyHostToDevice));
  return copy;
}

Solution solve_on_device(MPI_Comm grid, const Tile& tile, int iterations) {
  MPI_Datatype row, column;
  MPI_Type_contiguous(tile.columns, MPI_DOUBLE, &row);
  MPI_Type_vector(tile.rows, 1, tile.columns + 2, MPI_DOUBLE, &column);
  MPI_Type_commit(&row);
  MPI_Type_commit(&column);
  Solution solution{initial_values(tile), 0};
  double* old = on_device(solution.values);
  double* fresh = on_device(solution.values);
  double* residual = on_device({0.0});

  for (int i = 0; i < iterations; ++i) {
    CUDA(cudaMemsetAsync(residual, 0, sizeof(double)));
    sweep<<<tile.rows, 128>>>(tile, old, fresh, residual);
    CUDA(cudaGetLastError());
    CUDA(cudaStreamSynchronize(nullptr));  // What any CUDA-aware MPI may ask of a program.
    double* corner = fresh + tile.at(1, 1);
    exchange(grid, 0, row, corner, fresh + tile.at(tile.rows, 1), tile.at(1, 0));
    exchange(grid, 1, column, corner, fresh + tile.at(1, tile.columns), 1);
    MPI_Allreduce(MPI_IN_PLACE, residual, 1, MPI_DOUBLE, MPI_SUM, grid);
    std::swap(old, fresh);
  }

  CUDA(cudaMemcpy(solution.values.data(), old, tile.cells() * sizeof(double),
                  cudaMemcpyDeviceToHost));
  CUDA(cudaMemcpy(&solution.residual, residual, sizeof(double), cudaMemcpyDeviceToHost));
  for (double* memory : {old, fresh, residual}) CUDA(cudaFree(memory));
  MPI_Type_free(&row);
  MPI_Type_free(&column);
  return solution;
}

Solution solve_on_host(const Tile& whole, int iterations) {
  Solution solution{initial_values(whole), 0};
  std::vector<double> fresh = solution.values;
  for (int i = 0; i < iterations; ++i) {
    solution.residual = 0;
    for (int row = 1; row <= whole.rows; ++row) {
      for (int column = 1; column <= whole.columns; ++column) {
        solution.residual += relax(whole, solution.values.data(), fresh.data(), row, column);
      }
    }
    solution.values.swap(fresh);
  }
  return solution;
}

bool close(double got, double expected) {
  return std::fabs(got - expected) <= kTolerance * (1 + std::fabs(expected));
}

bool agrees(const Tile& tile, const Solution& got, const Tile& whole, const Solution& expected) {
  for (int row = 1; row <= tile.rows; ++row) {
    for (int column = 1; column <= tile.columns; ++column) {
      const size_t there = whole.at(tile.top + row, tile.left + column);
      if (!close(got.values[tile.at(row, column)], expected.values[there])) return false;
    }
  }
  return close(got.residual, expected.residual);
}

// Whether every rank of a grid of that shape gets the expected answer.
bool solve_and_compare(int (&shape)[2], const Tile& whole, int iterations,
                       const Solution& expected) {
  const int periodic[2] = {0, 0};
  int rank = 0, place[2];
  MPI_Comm grid;
  MPI_Cart_create(MPI_COMM_WORLD, 2, shape, periodic, 0, &grid);
  MPI_Comm_rank(grid, &rank);
  MPI_Cart_coords(grid, rank, 2, place);
  const auto cut = [&](int axis, int offset) {
    return static_cast<int>(static_cast<long>(whole.rows) * (place[axis] + offset) / shape[axis]);
  };
  const Tile tile{cut(0, 0), cut(1, 0), cut(0, 1) - cut(0, 0), cut(1, 1) - cut(1, 0)};
  const Solution got = solve_on_device(grid, tile, iterations);
  int right = agrees(tile, got, whole, expected);
  MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, grid);
  if (rank == 0) {
    std::printf("%s %d x %d ranks, residual %.6e\n", right ? "ok" : "WRONG", shape[0], shape[1],
                std::sqrt(got.residual));
  }
  MPI_Comm_free(&grid);
  return right;
}

// The ranks of a node take its GPUs in turn.
void choose_device() {
  MPI_Comm node;
  int rank = 0, devices = 1;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_rank(node, &rank);
  MPI_Comm_free(&node);
  CUDA(cudaGetDeviceCount(&devices));
  CUDA(cudaSetDevice(rank % devices));
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const int size = argc > 1 ? std::atoi(argv[1]) : 1001;
  const int iterations = argc > 2 ? std::atoi(argv[2]) : 100;
  int ranks = 0, shape[2] = {0, 0};
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Dims_create(ranks, 2, shape);
  if (size < shape[0] || iterations < 1) {
    std::fprintf(stderr, "usage: jacobi [SIZE [ITERATIONS]], with SIZE at least %d\n", shape[0]);
    MPI_Finalize();
    return 2;
  }
  choose_device();

  const Tile whole{0, 0, size, size};
  const Solution expected = solve_on_host(whole, iterations);
  const bool upright = solve_and_compare(shape, whole, iterations, expected);
  std::swap(shape[0], shape[1]);
  const bool on_its_side = solve_and_compare(shape, whole, iterations, expected);
  MPI_Finalize();
  return upright && on_its_side ? 0 : 1;
}
