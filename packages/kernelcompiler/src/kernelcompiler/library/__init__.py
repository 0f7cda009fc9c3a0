"""Parts of the language, and math functions, written in the kernel language itself."""
