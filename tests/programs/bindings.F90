! Handles and statuses pass through a Fortran binding: -DHEADER for mpif.h, -DF08 for mpi_f08, and
! otherwise the mpi module. Each rank sends seven integers.
#ifdef F08
#define HANDLE(kind) type(kind)
#define STATUS_TYPE type(MPI_Status)
#define TAG_OF(status) status%MPI_TAG
#else
#define HANDLE(kind) integer
#define STATUS_TYPE integer, dimension(MPI_STATUS_SIZE)
#define TAG_OF(status) status(MPI_TAG)
#endif

program bindings
#if defined(F08)
  use mpi_f08
#elif !defined(HEADER)
  use mpi
#endif
  implicit none
#ifdef HEADER
  include 'mpif.h'
#endif
  integer :: rank, ranks, next, previous, round, count, index, error
  integer, volatile :: sent(5), got(5), total(1)
  logical :: cancelled
  HANDLE(MPI_Comm) :: comm
  HANDLE(MPI_Datatype) :: every_other
  HANDLE(MPI_Message) :: message
  HANDLE(MPI_Request) :: requests(3)
  STATUS_TYPE :: status

  call MPI_Init(error)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm, error)
  call MPI_Comm_rank(comm, rank, error)
  call MPI_Comm_size(comm, ranks, error)
  next = mod(rank + 1, ranks)
  previous = mod(rank + ranks - 1, ranks)

  call MPI_Recv_init(got, 1, MPI_INTEGER, previous, 0, comm, requests(1), error)
  call MPI_Send_init(sent, 1, MPI_INTEGER, next, 0, comm, requests(2), error)
  do round = 1, 3
    sent = 10 * round + rank
    total = 1
    call MPI_Startall(2, requests, error)
    call MPI_Iallreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, comm, requests(3), error)
    call MPI_Waitall(3, requests, MPI_STATUSES_IGNORE, error)
    if (got(1) /= 10 * round + previous .or. total(1) /= ranks) error stop 'persistent'
    if (requests(1) == MPI_REQUEST_NULL .or. requests(3) /= MPI_REQUEST_NULL) error stop 'kept'
  end do
  call MPI_Request_free(requests(1), error)
  call MPI_Request_free(requests(2), error)

  call MPI_Isend(sent, 1, MPI_INTEGER, next, 6, comm, requests(1), error)
  call MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, message, status, error)
  call MPI_Mrecv(got, 1, MPI_INTEGER, message, status, error)
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE, error)
  if (got(1) /= 30 + previous .or. TAG_OF(status) /= 6) error stop 'matched'
  if (requests(1) /= MPI_REQUEST_NULL .or. message /= MPI_MESSAGE_NULL) error stop 'handles'

  sent = [1, 2, 3, 4, 5]
  call MPI_Type_vector(3, 1, 2, MPI_INTEGER, every_other, error)
  call MPI_Type_commit(every_other, error)
  call MPI_Irecv(got, 5, MPI_INTEGER, previous, 7, comm, requests(2), error)
  call MPI_Send(sent, 1, every_other, next, 7, comm, error)
  call MPI_Type_free(every_other, error)
  call MPI_Waitany(3, requests, index, status, error)
  call MPI_Get_count(status, MPI_INTEGER, count, error)
  if (count /= 3 .or. any(got(1:3) /= [1, 3, 5])) error stop 'strided'
  if (requests(2) /= MPI_REQUEST_NULL) error stop 'any'

  call MPI_Irecv(got, 1, MPI_INTEGER, previous, 8, comm, requests(1), error)
  call MPI_Cancel(requests(1), error)
  call MPI_Wait(requests(1), status, error)
  call MPI_Test_cancelled(status, cancelled, error)
  if (.not. cancelled) error stop 'cancel'
  call MPI_Comm_free(comm, error)
  call MPI_Finalize(error)
end program
