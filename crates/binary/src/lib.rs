//! ELF, DWARF, unwinding and control-flow graphs.
