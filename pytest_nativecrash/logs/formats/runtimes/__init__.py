"""The runtimes of other languages: C, C++, Fortran, Java and Rust."""
