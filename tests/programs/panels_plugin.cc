// A library for panels.c, whose call is inlined from a template.

extern "C" int MPI_Alloc_mem(long size, void* hints, void* block);
extern "C" int MPI_Free_mem(void* block);
extern "C" char ompi_mpi_info_null[];

namespace grid {

template <class T, int kCount>
struct Panel {
  [[gnu::always_inline]] void renew() {
    MPI_Alloc_mem(sizeof(T) * kCount, ompi_mpi_info_null, &cells);  // takes
    MPI_Free_mem(cells);
  }
  T* cells;
};

[[gnu::noinline]] static void sweep() {
  Panel<Panel<double, 1>, 8192> panel{};
  panel.renew();  // renews
}

}  // namespace grid

extern "C" void enter() { grid::sweep(); }
