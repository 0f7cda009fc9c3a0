"""Code generators: each turns prepared IR into what one kind of driver loads."""
