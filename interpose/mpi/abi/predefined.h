// The predefined datatypes and operations that Pinion reduces, in both ABIs.
// tests/programs/adapter.cc checks them against mpi.h.
#pragma once

// X(name after MPI_, NumberKind or Operator, Open MPI's symbol, MPICH's handle)
// clang-format off
#define PINION_NUMBER_TYPES(X)                                                 \
  X(SIGNED_CHAR, kSigned, "ompi_mpi_signed_char", 0x4c000118)                  \
  X(SHORT, kSigned, "ompi_mpi_short", 0x4c000203)                              \
  X(INT, kSigned, "ompi_mpi_int", 0x4c000405)                                  \
  X(LONG, kSigned, "ompi_mpi_long", 0x4c000807)                                \
  X(LONG_LONG_INT, kSigned, "ompi_mpi_long_long_int", 0x4c000809)              \
  X(INT8_T, kSigned, "ompi_mpi_int8_t", 0x4c000137)                            \
  X(INT16_T, kSigned, "ompi_mpi_int16_t", 0x4c000238)                          \
  X(INT32_T, kSigned, "ompi_mpi_int32_t", 0x4c000439)                          \
  X(INT64_T, kSigned, "ompi_mpi_int64_t", 0x4c00083a)                          \
  X(UNSIGNED_CHAR, kUnsigned, "ompi_mpi_unsigned_char", 0x4c000102)            \
  X(UNSIGNED_SHORT, kUnsigned, "ompi_mpi_unsigned_short", 0x4c000204)          \
  X(UNSIGNED, kUnsigned, "ompi_mpi_unsigned", 0x4c000406)                      \
  X(UNSIGNED_LONG, kUnsigned, "ompi_mpi_unsigned_long", 0x4c000808)            \
  X(UNSIGNED_LONG_LONG, kUnsigned, "ompi_mpi_unsigned_long_long", 0x4c000819)  \
  X(UINT8_T, kUnsigned, "ompi_mpi_uint8_t", 0x4c00013b)                        \
  X(UINT16_T, kUnsigned, "ompi_mpi_uint16_t", 0x4c00023c)                      \
  X(UINT32_T, kUnsigned, "ompi_mpi_uint32_t", 0x4c00043d)                      \
  X(UINT64_T, kUnsigned, "ompi_mpi_uint64_t", 0x4c00083e)                      \
  X(INTEGER, kFortranInteger, "ompi_mpi_integer", 0x4c00041b)                  \
  X(INTEGER4, kFortranInteger, "ompi_mpi_integer4", 0x4c000430)                \
  X(INTEGER8, kFortranInteger, "ompi_mpi_integer8", 0x4c000831)                \
  X(AINT, kFortranInteger, "ompi_mpi_aint", 0x4c000843)                        \
  X(OFFSET, kFortranInteger, "ompi_mpi_offset", 0x4c000844)                    \
  X(COUNT, kFortranInteger, "ompi_mpi_count", 0x4c000845)                      \
  X(BYTE, kBits, "ompi_mpi_byte", 0x4c00010d)                                  \
  X(FLOAT, kReal, "ompi_mpi_float", 0x4c00040a)                                \
  X(DOUBLE, kReal, "ompi_mpi_double", 0x4c00080b)                              \
  X(REAL, kReal, "ompi_mpi_real", 0x4c00041c)                                  \
  X(DOUBLE_PRECISION, kReal, "ompi_mpi_dblprec", 0x4c00081f)                   \
  X(REAL4, kReal, "ompi_mpi_real4", 0x4c000427)                                \
  X(REAL8, kReal, "ompi_mpi_real8", 0x4c000829)                                \
  X(COMPLEX, kComplex, "ompi_mpi_cplex", 0x4c00081e)                           \
  X(DOUBLE_COMPLEX, kComplex, "ompi_mpi_dblcplex", 0x4c001022)                 \
  X(COMPLEX8, kComplex, "ompi_mpi_complex8", 0x4c000828)                       \
  X(COMPLEX16, kComplex, "ompi_mpi_complex16", 0x4c00102a)                     \
  X(C_FLOAT_COMPLEX, kComplex, "ompi_mpi_c_float_complex", 0x4c000840)         \
  X(C_DOUBLE_COMPLEX, kComplex, "ompi_mpi_c_double_complex", 0x4c001041)       \
  X(CXX_FLOAT_COMPLEX, kComplex, "ompi_mpi_cxx_cplex", 0x4c000834)             \
  X(CXX_DOUBLE_COMPLEX, kComplex, "ompi_mpi_cxx_dblcplex", 0x4c001035)

#define PINION_OPERATORS(X)                                                    \
  X(MAX, kMax, "ompi_mpi_op_max", 0x58000001)                                  \
  X(MIN, kMin, "ompi_mpi_op_min", 0x58000002)                                  \
  X(SUM, kSum, "ompi_mpi_op_sum", 0x58000003)                                  \
  X(PROD, kProduct, "ompi_mpi_op_prod", 0x58000004)                            \
  X(LAND, kLogicalAnd, "ompi_mpi_op_land", 0x58000005)                         \
  X(BAND, kBitwiseAnd, "ompi_mpi_op_band", 0x58000006)                         \
  X(LOR, kLogicalOr, "ompi_mpi_op_lor", 0x58000007)                            \
  X(BOR, kBitwiseOr, "ompi_mpi_op_bor", 0x58000008)                            \
  X(LXOR, kLogicalXor, "ompi_mpi_op_lxor", 0x58000009)                         \
  X(BXOR, kBitwiseXor, "ompi_mpi_op_bxor", 0x5800000a)

// The other predefined operations. Any that is in neither list is a user's.
#define PINION_OTHER_OPERATORS(X)                                              \
  X(MINLOC, kMinLoc, "ompi_mpi_op_minloc", 0x5800000b)                         \
  X(MAXLOC, kMaxLoc, "ompi_mpi_op_maxloc", 0x5800000c)                         \
  X(REPLACE, kNone, "ompi_mpi_op_replace", 0x5800000d)                         \
  X(NO_OP, kNone, "ompi_mpi_op_no_op", 0x5800000e)                             \
  X(OP_NULL, kNone, "ompi_mpi_op_null", 0x18000000)

// X(name after MPI_, the C types of the value and of the index, Open MPI's symbol, MPICH's handle)
#define PINION_PAIR_TYPES(X)                                                   \
  X(FLOAT_INT, float, int, "ompi_mpi_float_int", 0x8c000000)                   \
  X(DOUBLE_INT, double, int, "ompi_mpi_double_int", 0x8c000001)                \
  X(LONG_INT, long, int, "ompi_mpi_long_int", 0x8c000002)                      \
  X(SHORT_INT, short, int, "ompi_mpi_short_int", 0x8c000003)                   \
  X(2INT, int, int, "ompi_mpi_2int", 0x4c000816)                               \
  X(2INTEGER, int, int, "ompi_mpi_2integer", 0x4c000820)                       \
  X(2REAL, float, float, "ompi_mpi_2real", 0x4c000821)                         \
  X(2DOUBLE_PRECISION, double, double, "ompi_mpi_2dblprec", 0x4c001023)
// clang-format on
