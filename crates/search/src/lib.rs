//! Path schedulers, mutation and minimising.
