"""Programs from shapes and dtypes alone: `ki.Outline` and `ki.Routine`.

| module | job |
| --- | --- |
| `placeholders` | Arrays with made-up addresses, and the guards that are left to test once those are fixed. |
| `outlines`, `lengths` | What a program gives and writes, from its translation alone. |
| `captures`, `influence` | What it captures at one moment, and where derivatives can reach. |
| `recorder`, `scratch` | Record a plan's launches on placeholders, and pack its temporaries into one block. |
| `routine` | Encodes that recording, for a backend's `Driver`. |
| `interpreter`, `xla` | Native code that runs it, and the handler through which XLA does. |
"""
