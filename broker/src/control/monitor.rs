//! The way for a program that runs several nodes, as the simulator does, to compare them.

use klamm_controller::{Image, QuorumStatus};
use uuid::Uuid;

/// It is called on the control core, before the node acts on what it is told of.
pub trait Monitor: std::fmt::Debug + Send + Sync {
    /// The id under which this process takes part in the quorum.
    fn opened(&self, directory_id: Uuid);
    /// The metadata as it was loaded, and after each commit.
    fn committed(&self, image: &Image);
    /// On the active controller, after each commit.
    fn leads(&self, status: &QuorumStatus);
}
