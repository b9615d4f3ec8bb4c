# Calls MPICH as Julia programs do: by the library's name, by the global symbol as MPI.jl does, and
# through a handle. Each way sends 1,000 bytes.

using Libdl

const libmpi = ARGS[1]
const handle = dlopen(libmpi, RTLD_LAZY | RTLD_GLOBAL)
const WORLD, BYTE = Cint(0x44000000), Cint(0x4c00010d)

ccall((:MPI_Init, libmpi), Cint, (Ptr{Cvoid}, Ptr{Cvoid}), C_NULL, C_NULL)
const rank = Ref{Cint}(0)
ccall(:MPI_Comm_rank, Cint, (Cint, Ref{Cint}), WORLD, rank)
const other = 1 - rank[]

for (way, target) in enumerate((:((:MPI_Sendrecv, libmpi)), :(:MPI_Sendrecv), :(dlsym(handle, :MPI_Sendrecv))))
    sent, received = fill(UInt8(10way + rank[]), 1000), zeros(UInt8, 1000)
    @eval ccall($target, Cint,
                (Ptr{UInt8}, Cint, Cint, Cint, Cint, Ptr{UInt8}, Cint, Cint, Cint, Cint, Cint, Int),
                $sent, 1000, BYTE, other, 0, $received, 1000, BYTE, other, 0, WORLD, 1)
    @assert all(==(10way + other), received)
end

ccall(:MPI_Finalize, Cint, ())
rank[] == 0 && println("ok ring")
