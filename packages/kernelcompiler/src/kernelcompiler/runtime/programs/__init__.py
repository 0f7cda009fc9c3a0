"""Running programs. `runner` finds the plan that fits a call, and `executor` goes through it in Python.

Each of its `steps` is an ordinary launch, which has versions and guards of its own, and is compiled when it
first runs. `values` moves arrays and numbers between a plan and Python, and `listing` explains one.
"""
