#pragma OPENCL FP_CONTRACT OFF
typedef struct {
    ulong unused_0;
    ulong unused_1;
    ulong x_2;
    ulong sums_3;
} Arguments;

__attribute__((reqd_work_group_size(64, 1, 1)))
kernel void ka_tree_sum(global uchar *memory0, global uchar *memory1, Arguments arguments)
{
    global const float *x_2 = (global const float *)(memory0 + arguments.x_2);
    global float *sums_3 = (global float *)(memory1 + arguments.sums_3);
    local float partial_4[64];
    const long global_x_i64 = get_global_id(0);
    const long local_x_i64 = get_local_id(0);
    int stride_7 = 0;
    const int local_x = get_local_id(0);
    const int group_x = get_group_id(0);
    partial_4[local_x_i64] = x_2[global_x_i64];
    stride_7 = 32;
    while (true) {
        if (!(stride_7 != 0)) break;
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        if (local_x < stride_7) {
            partial_4[local_x_i64] = partial_4[local_x_i64] + partial_4[local_x_i64 + (long)stride_7];
        }
        stride_7 = stride_7 >> 1;
    }
    if (local_x == 0) {
        sums_3[group_x] = partial_4[0];
    }
}
