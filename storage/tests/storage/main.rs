//! Storage on the simulated disk. `recovery` and `damage` have a test for each row of the tables in
//! `docs/storage.md`.

mod damage;
mod durability;
mod reads;
mod recovery;
mod replica;
mod rig;
mod space;
