// Forward and backward FFTs of a cube by FFTW, as in a spectral code. FFTW has no timer for MPI, so
// this times the calls that its transposes use. Rank 0 prints the seconds in all, and in those
// calls.

#include <fftw3-mpi.h>
#include <math.h>
#include <stdio.h>

enum { kSide = 32, kRounds = 1500 };

static double seconds_in_mpi;

#define TIMED(call)                       \
  const double start = PMPI_Wtime();      \
  const int error = call;                 \
  seconds_in_mpi += PMPI_Wtime() - start; \
  return error

int MPI_Alltoall(const void* sendbuf, int sendcount, MPI_Datatype sendtype, void* recvbuf,
                 int recvcount, MPI_Datatype recvtype, MPI_Comm comm) {
  TIMED(PMPI_Alltoall(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm));
}

int MPI_Sendrecv(const void* sendbuf, int sendcount, MPI_Datatype sendtype, int dest, int sendtag,
                 void* recvbuf, int recvcount, MPI_Datatype recvtype, int source, int recvtag,
                 MPI_Comm comm, MPI_Status* status) {
  TIMED(PMPI_Sendrecv(sendbuf, sendcount, sendtype, dest, sendtag, recvbuf, recvcount, recvtype,
                      source, recvtag, comm, status));
}

// With FFTW_ESTIMATE every run gets the same plan.
static fftw_plan plan(fftw_complex* from, fftw_complex* to, int sign) {
  return fftw_mpi_plan_dft_3d(kSide, kSide, kSide, from, to, MPI_COMM_WORLD, sign, FFTW_ESTIMATE);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  fftw_mpi_init();
  ptrdiff_t planes = 0;
  ptrdiff_t first = 0;
  const ptrdiff_t room =
      fftw_mpi_local_size_3d(kSide, kSide, kSide, MPI_COMM_WORLD, &planes, &first);
  fftw_complex* field = fftw_alloc_complex(room);
  fftw_complex* spectrum = fftw_alloc_complex(room);
  fftw_plan forward = plan(field, spectrum, FFTW_FORWARD);
  fftw_plan backward = plan(spectrum, field, FFTW_BACKWARD);
  double* numbers = field[0];
  const ptrdiff_t count = 2 * planes * kSide * kSide;
  for (ptrdiff_t i = 0; i < count; ++i) numbers[i] = sin((double)(i + first));

  MPI_Barrier(MPI_COMM_WORLD);
  seconds_in_mpi = 0;
  const double start = MPI_Wtime();
  for (int round = 0; round < kRounds; ++round) {
    fftw_execute(forward);
    fftw_execute(backward);
    for (ptrdiff_t i = 0; i < count; ++i) numbers[i] *= 1.0 / (kSide * kSide * kSide);
  }
  const double seconds = MPI_Wtime() - start;

  for (ptrdiff_t i = 0; i < count; ++i) {
    if (fabs(numbers[i] - sin((double)(i + first))) > 1e-9) return MPI_Abort(MPI_COMM_WORLD, 1);
  }
  if (first == 0) printf("%f %f\n", seconds, seconds_in_mpi);
  return MPI_Finalize();
}
