"""Native code for the host, with no C compiler: a small systems language, and LLVM's JIT."""
