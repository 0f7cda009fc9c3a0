#pragma OPENCL FP_CONTRACT OFF
typedef struct {
    ulong unused_0;
    ulong unused_1;
    ulong y_2;
    ulong x_3;
    int ndrange_4;
    float alpha_5;
} Arguments;

kernel void ka_axpy(global uchar *memory0, global uchar *memory1, Arguments arguments)
{
    global float *y_2 = (global float *)(memory0 + arguments.y_2);
    global const float *x_3 = (global const float *)(memory1 + arguments.x_3);
    const int ndrange_4 = arguments.ndrange_4;
    const float alpha_5 = arguments.alpha_5;
    const int global_x = get_global_id(0);
    const long global_x_i64 = get_global_id(0);
    if ((uint)global_x < (uint)ndrange_4) {
        y_2[global_x_i64] = y_2[global_x_i64] + alpha_5 * x_3[global_x_i64];
    }
}
