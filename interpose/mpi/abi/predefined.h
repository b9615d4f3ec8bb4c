// The predefined datatypes and operations that Pinion reduces, in each ABI.
// tests/programs/adapter.cc checks them against mpi.h.
#pragma once

// X(name after MPI_, NumberKind or Operator, Open MPI's symbol, MPICH's handle, the standard one)
// clang-format off
#define PINION_NUMBER_TYPES(X)                                                        \
  X(SIGNED_CHAR, kSigned, "ompi_mpi_signed_char", 0x4c000118, 0x244)                  \
  X(SHORT, kSigned, "ompi_mpi_short", 0x4c000203, 0x208)                              \
  X(INT, kSigned, "ompi_mpi_int", 0x4c000405, 0x209)                                  \
  X(LONG, kSigned, "ompi_mpi_long", 0x4c000807, 0x20a)                                \
  X(LONG_LONG_INT, kSigned, "ompi_mpi_long_long_int", 0x4c000809, 0x20b)              \
  X(INT8_T, kSigned, "ompi_mpi_int8_t", 0x4c000137, 0x240)                            \
  X(INT16_T, kSigned, "ompi_mpi_int16_t", 0x4c000238, 0x248)                          \
  X(INT32_T, kSigned, "ompi_mpi_int32_t", 0x4c000439, 0x250)                          \
  X(INT64_T, kSigned, "ompi_mpi_int64_t", 0x4c00083a, 0x258)                          \
  X(UNSIGNED_CHAR, kUnsigned, "ompi_mpi_unsigned_char", 0x4c000102, 0x245)            \
  X(UNSIGNED_SHORT, kUnsigned, "ompi_mpi_unsigned_short", 0x4c000204, 0x20c)          \
  X(UNSIGNED, kUnsigned, "ompi_mpi_unsigned", 0x4c000406, 0x20d)                      \
  X(UNSIGNED_LONG, kUnsigned, "ompi_mpi_unsigned_long", 0x4c000808, 0x20e)            \
  X(UNSIGNED_LONG_LONG, kUnsigned, "ompi_mpi_unsigned_long_long", 0x4c000819, 0x20f)  \
  X(UINT8_T, kUnsigned, "ompi_mpi_uint8_t", 0x4c00013b, 0x241)                        \
  X(UINT16_T, kUnsigned, "ompi_mpi_uint16_t", 0x4c00023c, 0x249)                      \
  X(UINT32_T, kUnsigned, "ompi_mpi_uint32_t", 0x4c00043d, 0x251)                      \
  X(UINT64_T, kUnsigned, "ompi_mpi_uint64_t", 0x4c00083e, 0x259)                      \
  X(INTEGER, kFortranInteger, "ompi_mpi_integer", 0x4c00041b, 0x219)                  \
  X(INTEGER4, kFortranInteger, "ompi_mpi_integer4", 0x4c000430, 0x2d1)                \
  X(INTEGER8, kFortranInteger, "ompi_mpi_integer8", 0x4c000831, 0x2d9)                \
  X(AINT, kFortranInteger, "ompi_mpi_aint", 0x4c000843, 0x201)                        \
  X(OFFSET, kFortranInteger, "ompi_mpi_offset", 0x4c000844, 0x203)                    \
  X(COUNT, kFortranInteger, "ompi_mpi_count", 0x4c000845, 0x202)                      \
  X(BYTE, kBits, "ompi_mpi_byte", 0x4c00010d, 0x247)                                  \
  X(FLOAT, kReal, "ompi_mpi_float", 0x4c00040a, 0x210)                                \
  X(DOUBLE, kReal, "ompi_mpi_double", 0x4c00080b, 0x214)                              \
  X(REAL, kReal, "ompi_mpi_real", 0x4c00041c, 0x21a)                                  \
  X(DOUBLE_PRECISION, kReal, "ompi_mpi_dblprec", 0x4c00081f, 0x21c)                   \
  X(REAL4, kReal, "ompi_mpi_real4", 0x4c000427, 0x2d2)                                \
  X(REAL8, kReal, "ompi_mpi_real8", 0x4c000829, 0x2da)                                \
  X(COMPLEX, kComplex, "ompi_mpi_cplex", 0x4c00081e, 0x21b)                           \
  X(DOUBLE_COMPLEX, kComplex, "ompi_mpi_dblcplex", 0x4c001022, 0x21d)                 \
  X(COMPLEX8, kComplex, "ompi_mpi_complex8", 0x4c000828, 0x2db)                       \
  X(COMPLEX16, kComplex, "ompi_mpi_complex16", 0x4c00102a, 0x2e3)                     \
  X(C_FLOAT_COMPLEX, kComplex, "ompi_mpi_c_float_complex", 0x4c000840, 0x212)         \
  X(C_DOUBLE_COMPLEX, kComplex, "ompi_mpi_c_double_complex", 0x4c001041, 0x216)       \
  X(CXX_FLOAT_COMPLEX, kComplex, "ompi_mpi_cxx_cplex", 0x4c000834, 0x213)             \
  X(CXX_DOUBLE_COMPLEX, kComplex, "ompi_mpi_cxx_dblcplex", 0x4c001035, 0x217)

#define PINION_OPERATORS(X)                                                           \
  X(MAX, kMax, "ompi_mpi_op_max", 0x58000001, 0x23)                                   \
  X(MIN, kMin, "ompi_mpi_op_min", 0x58000002, 0x22)                                   \
  X(SUM, kSum, "ompi_mpi_op_sum", 0x58000003, 0x21)                                   \
  X(PROD, kProduct, "ompi_mpi_op_prod", 0x58000004, 0x24)                             \
  X(LAND, kLogicalAnd, "ompi_mpi_op_land", 0x58000005, 0x30)                          \
  X(BAND, kBitwiseAnd, "ompi_mpi_op_band", 0x58000006, 0x28)                          \
  X(LOR, kLogicalOr, "ompi_mpi_op_lor", 0x58000007, 0x31)                             \
  X(BOR, kBitwiseOr, "ompi_mpi_op_bor", 0x58000008, 0x29)                             \
  X(LXOR, kLogicalXor, "ompi_mpi_op_lxor", 0x58000009, 0x32)                          \
  X(BXOR, kBitwiseXor, "ompi_mpi_op_bxor", 0x5800000a, 0x2a)

// The other predefined operations. Any that is in neither list is a user's.
#define PINION_OTHER_OPERATORS(X)                                                     \
  X(MINLOC, kMinLoc, "ompi_mpi_op_minloc", 0x5800000b, 0x38)                          \
  X(MAXLOC, kMaxLoc, "ompi_mpi_op_maxloc", 0x5800000c, 0x39)                          \
  X(REPLACE, kNone, "ompi_mpi_op_replace", 0x5800000d, 0x3c)                          \
  X(NO_OP, kNone, "ompi_mpi_op_no_op", 0x5800000e, 0x3d)                              \
  X(OP_NULL, kNone, "ompi_mpi_op_null", 0x18000000, 0x20)

// X(name after MPI_, the C types of the value and of the index, and the same three)
#define PINION_PAIR_TYPES(X)                                                          \
  X(FLOAT_INT, float, int, "ompi_mpi_float_int", 0x8c000000, 0x228)                   \
  X(DOUBLE_INT, double, int, "ompi_mpi_double_int", 0x8c000001, 0x229)                \
  X(LONG_INT, long, int, "ompi_mpi_long_int", 0x8c000002, 0x22a)                      \
  X(SHORT_INT, short, int, "ompi_mpi_short_int", 0x8c000003, 0x22c)                   \
  X(2INT, int, int, "ompi_mpi_2int", 0x4c000816, 0x22b)                               \
  X(2INTEGER, int, int, "ompi_mpi_2integer", 0x4c000820, 0x232)                       \
  X(2REAL, float, float, "ompi_mpi_2real", 0x4c000821, 0x230)                         \
  X(2DOUBLE_PRECISION, double, double, "ompi_mpi_2dblprec", 0x4c001023, 0x231)
// clang-format on
