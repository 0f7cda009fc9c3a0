"""The numbers of the SPIR-V specification, and of its OpenCL.std instruction set, that we use."""

# fmt: off
OPCODES = {
    "ExtInstImport": 11, "ExtInst": 12, "MemoryModel": 14, "EntryPoint": 15, "ExecutionMode": 16,
    "Capability": 17, "TypeVoid": 19, "TypeBool": 20, "TypeInt": 21, "TypeFloat": 22, "TypeVector": 23,
    "TypeArray": 28, "TypeStruct": 30, "TypePointer": 32, "TypeFunction": 33, "ConstantTrue": 41,
    "ConstantFalse": 42, "Constant": 43, "Function": 54, "FunctionParameter": 55, "FunctionEnd": 56,
    "Variable": 59, "Load": 61, "Store": 62, "InBoundsPtrAccessChain": 70, "Decorate": 71,
    "VectorShuffle": 79, "CompositeConstruct": 80, "CompositeExtract": 81, "ConvertFToU": 109,
    "ConvertFToS": 110, "ConvertSToF": 111, "ConvertUToF": 112, "UConvert": 113, "SConvert": 114,
    "FConvert": 115, "Bitcast": 124, "SNegate": 126, "FNegate": 127, "IAdd": 128, "FAdd": 129, "ISub": 130,
    "FSub": 131, "IMul": 132, "FMul": 133, "UDiv": 134, "SDiv": 135, "FDiv": 136, "UMod": 137, "SRem": 138,
    "LogicalEqual": 164, "LogicalNotEqual": 165, "LogicalNot": 168, "Select": 169, "IEqual": 170,
    "INotEqual": 171, "ULessThan": 176, "SLessThan": 177, "ULessThanEqual": 178, "SLessThanEqual": 179,
    "FOrdEqual": 180, "FUnordNotEqual": 183, "FOrdLessThan": 184, "FOrdLessThanEqual": 188,
    "ShiftRightLogical": 194, "ShiftRightArithmetic": 195, "ShiftLeftLogical": 196, "BitwiseOr": 197,
    "BitwiseXor": 198, "BitwiseAnd": 199, "Not": 200, "BitCount": 205, "ControlBarrier": 224,
    "MemoryBarrier": 225, "AtomicLoad": 227, "AtomicStore": 228, "AtomicExchange": 229,
    "AtomicCompareExchange": 230, "AtomicIAdd": 234, "AtomicSMin": 236, "AtomicUMin": 237, "AtomicSMax": 238,
    "AtomicUMax": 239, "AtomicAnd": 240, "AtomicOr": 241, "AtomicXor": 242, "Label": 248, "Branch": 249,
    "BranchConditional": 250, "Return": 253, "LifetimeStart": 256, "GroupNonUniformBallot": 339,
    "GroupNonUniformShuffle": 345, "Source": 3,
}
EXTENDED = {
    "acos": 0, "acosh": 1, "asin": 3, "asinh": 4, "atan": 6, "atan2": 7, "atanh": 8, "cbrt": 11, "ceil": 12,
    "copysign": 13, "cos": 14, "cosh": 15, "erfc": 17, "erf": 18, "exp": 19, "exp2": 20, "expm1": 22,
    "fabs": 23, "floor": 25, "fma": 26, "fmod": 29, "hypot": 32, "ldexp": 34, "lgamma": 35, "log": 37,
    "log2": 38, "log10": 39, "log1p": 40, "mad": 42, "pow": 48, "remainder": 51, "rint": 53, "sin": 57,
    "sinh": 59, "sqrt": 61, "tan": 62, "tanh": 63, "tgamma": 65, "trunc": 66, "clz": 151, "s_max": 156,
    "u_max": 157, "s_min": 158, "u_min": 159, "s_mul_hi": 160, "vload_half": 173, "vstore_half_r": 176,
    "u_mul_hi": 203,
}
CAPABILITIES = {
    "Addresses": 4, "Kernel": 6, "Float16Buffer": 8, "Float64": 10, "Int64": 11, "Int64Atomics": 12,
    "Int16": 22, "Int8": 39, "SubgroupDispatch": 58, "GroupNonUniform": 61, "GroupNonUniformBallot": 64,
    "GroupNonUniformShuffle": 65,
}
# Enumerants of the other kinds, whose names happen to be distinct.
KEYWORDS = {
    "Physical64": 2, "OpenCL": 2, "Kernel": 6, "LocalSize": 17, "ContractionOff": 31, "SubgroupSize": 35,
    "Input": 1, "Workgroup": 4, "CrossWorkgroup": 5, "Function": 7, "None": 0, "Aligned": 2, "BuiltIn": 11,
    "Constant": 22, "Alignment": 44, "NoSignedWrap": 4469, "WorkgroupId": 26, "LocalInvocationId": 27,
    "GlobalInvocationId": 28, "SubgroupId": 40, "SubgroupLocalInvocationId": 41, "RTE": 0,
    "FuncParamAttr": 38, "ByVal": 2, "NoAlias": 4, "NoWrite": 6, "OpenCL_CPP": 4, "VecTypeHint": 30,
    "Volatile": 1,
}
# fmt: on

FLOAT4 = 4 << 16 | 5
"""As `VecTypeHint` spells it."""

# Scopes and memory semantics are passed as constants.
DEVICE, WORKGROUP, SUBGROUP = 1, 2, 3
RELAXED, ORDERS = 0, {"acq_rel": 0x8, "seq_cst": 0x10}
WORKGROUP_MEMORY, CROSS_WORKGROUP_MEMORY = 0x100, 0x200
