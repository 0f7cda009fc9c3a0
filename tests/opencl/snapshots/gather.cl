#pragma OPENCL FP_CONTRACT OFF
typedef uint __attribute__((may_alias)) any_uint;
typedef int __attribute__((may_alias)) any_int;
typedef float __attribute__((may_alias)) any_float;
typedef struct {
    ulong reports_0;
    uint ticket_1;
    uint unused_2;
    ulong where_3;
    ulong table_4;
    ulong out_5;
    int ndrange_6;
    int table_shape_7;
    ulong unused_8;
} Arguments;
typedef ulong __attribute__((may_alias)) any_ulong;

kernel void ka_gather(
    global uchar *memory0,
    global uchar *memory1,
    global uchar *memory2,
    global uchar *memory3,
    Arguments arguments)
{
    global any_uint *reports_0 = (global any_uint *)(memory0 + arguments.reports_0);
    const uint ticket_1 = arguments.ticket_1;
    global const any_int *where_3 = (global const any_int *)(memory1 + arguments.where_3);
    global const any_float *table_4 = (global const any_float *)(memory2 + arguments.table_4);
    global any_float *out_5 = (global any_float *)(memory3 + arguments.out_5);
    const int ndrange_6 = arguments.ndrange_6;
    const int table_shape_7 = arguments.table_shape_7;
    const int global_x = get_global_id(0);
    const long global_x_i64 = get_global_id(0);
    if ((uint)global_x < (uint)ndrange_6) {
        int t_11 = where_3[global_x_i64];
        uint t_12 = (uint)t_11;
        uint t_13 = min(t_12, (uint)(int)((uint)t_11 + (uint)table_shape_7));
        uint t_14 = (uint)table_shape_7;
        if (!(t_13 < t_14)) {
            uint t_15 = atomic_xchg(reports_0 + 0, 1u);
            if (t_15 == 0u) {
                reports_0[4] = 0u;
                reports_0[5] = ticket_1;
                *(global any_ulong *)(reports_0 + 6) = (ulong)global_x_i64;
                *(global any_ulong *)(reports_0 + 8) = 0ul;
                *(global any_ulong *)(reports_0 + 10) = 0ul;
                reports_0[12] = t_12;
                reports_0[14] = t_14;
            }
            goto end_16;
        }
        out_5[global_x_i64] = table_4[(int)t_13];
    end_16:;
    }
}
