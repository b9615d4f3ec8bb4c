! Handles pass through the Fortran bindings: persistent requests, and a matched message.
program ring
  use mpi
  implicit none
  integer :: rank, ranks, next, previous, round, message, error
  integer :: requests(2), status(MPI_STATUS_SIZE)
  integer, volatile :: sent, got

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  next = mod(rank + 1, ranks)
  previous = mod(rank + ranks - 1, ranks)
  call MPI_Recv_init(got, 1, MPI_INTEGER, previous, 0, MPI_COMM_WORLD, requests(1), error)
  call MPI_Send_init(sent, 1, MPI_INTEGER, next, 0, MPI_COMM_WORLD, requests(2), error)
  do round = 1, 3
    sent = 10 * round + rank
    call MPI_Startall(2, requests, error)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
    if (got /= 10 * round + previous .or. requests(1) == MPI_REQUEST_NULL) error stop 'persistent'
  end do
  call MPI_Request_free(requests(1), error)
  call MPI_Request_free(requests(2), error)

  call MPI_Isend(rank, 1, MPI_INTEGER, next, 6, MPI_COMM_WORLD, requests(1), error)
  call MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, message, status, error)
  call MPI_Mrecv(got, 1, MPI_INTEGER, message, status, error)
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE, error)
  if (got /= previous .or. status(MPI_TAG) /= 6) error stop 'matched'
  if (requests(1) /= MPI_REQUEST_NULL .or. message /= MPI_MESSAGE_NULL) error stop 'handles'
  call MPI_Finalize(error)
end program
