! A library for panels.c, whose call is in an internal procedure of a module's.
module grid
  use, intrinsic :: iso_c_binding, only: c_ptr, c_f_pointer
  use mpi_f08
  implicit none
contains
  subroutine sweep()
    call renew()  ! renews
  contains
    subroutine renew()
      type(c_ptr) :: block
      real, pointer :: cells(:)
      call MPI_Alloc_mem(65536_MPI_ADDRESS_KIND, MPI_INFO_NULL, block)  ! takes
      call c_f_pointer(block, cells, [16384])
      call MPI_Free_mem(cells)
    end subroutine
  end subroutine
end module

subroutine enter() bind(c)
  use grid
  call sweep()
end subroutine
