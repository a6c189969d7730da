//! Storage on the simulated disk. `recovery`, `damage` and `compaction_faults` have a test for each row
//! of the tables in `docs/storage.md`.

mod compaction;
mod compaction_faults;
mod damage;
mod durability;
mod keyed;
mod reads;
mod recovery;
mod replica;
mod rig;
mod space;
