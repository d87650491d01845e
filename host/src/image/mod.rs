//! ELF files, symbols, lines, build ids and JIT code.
