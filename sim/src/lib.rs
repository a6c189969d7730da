//! The seeded simulator and its history checker.
