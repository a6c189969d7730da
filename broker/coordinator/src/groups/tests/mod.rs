mod actors;
mod admin;
mod formats;
pub(super) mod host;
mod limits;
mod offsets;
mod properties;
mod rebalances;
mod static_members;
