//! Seeded tests of what replication decides. Whole clusters run in `sim/`.

mod history;
mod isr;
mod wire;
