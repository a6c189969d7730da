//! A member of the group, whichever protocol it speaks.
//!
//! It sends heartbeats all the time. Only in the steps that it is allowed does it commit, or stop
//! and come back as a new process, so a group that is left alone must settle.

use std::cell::RefMut;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::protocol::{Request, StrBytes};
use klamm_protocol::ErrorCode;
use klamm_runtime::Instant;

use super::super::connection::{Client, PATIENCE};
use super::super::{Allowance, FIRST_BACKOFF, LONGEST_BACKOFF, TYPICAL_PAUSE, assess};
use super::ledger::Seat;
use super::{MEMBERS_GROUP, SharedLedger, offsets};
use crate::node::Moment;
use crate::node::choices::{HEARTBEAT_INTERVAL, SESSION_TIMEOUT};
use crate::node::history::PartitionId;
use crate::verdict::{Halt, Step};

/// Never reached, so that only the end of its session takes a member's partitions from it.
pub const REBALANCE_TIMEOUT_MS: i32 = 600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Consumer,
    Eager,
    Cooperative,
}

pub struct Member {
    pub ledger: SharedLedger,
    seat: usize,
    /// Each new process picks one.
    protocols: [Protocol; 2],
    pub protocol: Protocol,
    pub instance_id: Option<StrBytes>,
    pub id: StrBytes,
    pub epoch: i32,
    /// In the consumer protocol, to send every field.
    pub must_join: bool,
    /// The topics that it last subscribed to, each with its number of partitions.
    pub topics: Vec<(StrBytes, usize)>,
    /// A request that met silence may yet arrive, and say that it holds no more than these.
    least_claim: Option<BTreeSet<PartitionId>>,
}

/// When a request was sent.
pub struct Sent(Instant, Moment);

impl Member {
    pub fn new(ledger: &SharedLedger, protocols: [Protocol; 2], is_static: bool) -> Self {
        let seats = &mut ledger.borrow_mut().seats;
        let seat = seats.len();
        seats.push(Seat::default());
        Self {
            ledger: Rc::clone(ledger),
            seat,
            protocols,
            protocol: protocols[seat % 2],
            instance_id: is_static.then(|| format!("instance{seat}").into()),
            id: StrBytes::default(),
            epoch: 0,
            must_join: true,
            topics: Vec::new(),
            least_claim: None,
        }
    }

    pub fn seat(&self) -> RefMut<'_, Seat> {
        RefMut::map(self.ledger.borrow_mut(), |it| &mut it.seats[self.seat])
    }

    pub async fn run(mut self, mut client: Client, allowance: &Allowance) {
        let is_allowed = || allowance.steps.get() > 0;
        allowance.granted.wait_until(is_allowed).await;
        let mut backoff = FIRST_BACKOFF;
        while !self.ledger.borrow().is_closed {
            let (is_busy, is_lost) = (is_allowed(), backoff > FIRST_BACKOFF || self.id.is_empty());
            let round = self.round(&mut client, is_busy, is_lost).await;
            if client.cluster.judge.hear(round).is_none() {
                self.seat().calm_heartbeats = 0;
                self.must_join |= self.protocol == Protocol::Consumer;
                backoff = LONGEST_BACKOFF.min(backoff * 2);
                client.start_over(backoff).await;
                continue;
            }
            backoff = FIRST_BACKOFF;
            (allowance.steps).update(|left| left.saturating_sub(is_busy.into()));
            client.pause(TYPICAL_PAUSE).await;
            if self.seat().calm_heartbeats > 0 {
                let allowed = allowance.granted.wait_until(is_allowed);
                client.core.timeout(HEARTBEAT_INTERVAL, allowed).await;
            }
        }
    }

    async fn round(&mut self, client: &mut Client, is_busy: bool, is_lost: bool) -> Step {
        if is_lost {
            client.find_coordinator(MEMBERS_GROUP).await?;
        }
        self.look_at_topics(client).await?;
        match self.protocol {
            Protocol::Consumer => self.consumer_heartbeat(client, is_busy).await?,
            _ if self.must_join => self.join_and_sync(client).await?,
            _ => self.classic_heartbeat(client).await?,
        }
        // As a consumer does, before a commit of its own could hide a loss.
        if is_lost {
            offsets::check_at_home(client, &self.ledger, MEMBERS_GROUP).await?;
        }
        if is_busy && client.random.one_in(8) {
            return self.restart(client).await;
        }
        let owned = Vec::from_iter(self.seat().owned.iter().copied());
        if is_busy && !owned.is_empty() {
            let sender = (MEMBERS_GROUP, self.id.as_str(), self.epoch);
            offsets::commit(client, &self.ledger, sender, owned).await?;
        }
        Ok(())
    }

    /// Asks the coordinator, so that it never assigns a topic which that has yet to hear of.
    async fn look_at_topics(&mut self, client: &mut Client) -> Step {
        let listing = client.listing().await?;
        let topics = listing
            .topics
            .values()
            .filter(|it| super::is_shared(&it.name));
        let topics = Vec::from_iter(topics.map(|it| (it.name.0.clone(), it.partitions.len())));
        self.must_join |= topics != self.topics;
        self.topics = topics;
        Ok(())
    }

    async fn restart(&mut self, client: &mut Client) -> Step {
        let (id, epoch, protocol) = (self.id.clone(), self.epoch, self.protocol);
        let owned = Vec::from_iter(self.seat().owned.iter().copied());
        self.forget(true);
        self.protocol = client.random.pick(&self.protocols);
        if id.is_empty() || client.random.one_in(4) {
            client.count("members that died");
            return Ok(());
        }
        client.count("members that left");
        match protocol {
            Protocol::Consumer => self.leave_as_consumer(client, id.clone()).await?,
            _ => self.leave_as_classic(client, id.clone()).await?,
        }
        // A straggler, which must leave no trace if it is refused.
        let sender = (MEMBERS_GROUP, id.as_str(), epoch);
        offsets::commit(client, &self.ledger, sender, owned).await
    }

    /// Gives up its partitions and its epoch, and perhaps its id.
    pub fn forget(&mut self, also_id: bool) {
        *self.seat() = Seat::default();
        (self.epoch, self.must_join) = (0, true);
        if also_id {
            self.id = StrBytes::default();
            self.least_claim.take_if(|_| self.instance_id.is_none());
        }
    }

    /// For a request that says which partitions it holds.
    pub async fn claim<T: Request>(
        &mut self,
        client: &mut Client,
        version: i16,
        request: &T,
    ) -> Step<T::Response> {
        let sent_at = client.core.now();
        let response = client.ask_at(client.home, version, request).await;
        if response.is_err() && client.core.now() >= sent_at + PATIENCE {
            let mut claim = self.seat().owned.clone();
            claim.retain(|it| {
                self.least_claim
                    .as_ref()
                    .is_none_or(|least| least.contains(it))
            });
            self.least_claim = Some(claim);
        }
        response
    }

    /// Acts on a reply's error, and says whether there was none.
    pub fn heed(&mut self, client: &Client, what: &str, code: i16) -> Step<bool> {
        match ErrorCode::try_from_code(code) {
            Some(ErrorCode::RebalanceInProgress) => {
                self.must_join = true;
                self.seat().calm_heartbeats = 0;
            }
            Some(ErrorCode::FencedMemberEpoch | ErrorCode::IllegalGeneration) => self.forget(false),
            Some(
                ErrorCode::UnknownMemberId
                | ErrorCode::FencedInstanceId
                | ErrorCode::GroupIdNotFound,
            ) => {
                client.count("members removed");
                self.forget(true);
            }
            // Its last process died, and that one's session has yet to end.
            Some(ErrorCode::UnreleasedInstanceId) => return Err(Halt::Excused),
            _ => return assess(&client.cluster, what, code).map(|()| true),
        }
        Ok(false)
    }

    /// Takes a reply that renewed its session, and perhaps changed its partitions.
    pub fn hold(
        &mut self,
        client: &Client,
        Sent(at, moment): Sent,
        assigned: Option<BTreeSet<PartitionId>>,
    ) -> Step {
        let mut seat = self.seat();
        seat.calm_heartbeats += 1;
        if let Some(assigned) = assigned {
            let gained = assigned.difference(&seat.owned).count();
            client
                .cluster
                .judge
                .add("partitions assigned", gained as u64);
            (seat.owned, seat.calm_heartbeats) = (assigned, 0);
        }
        seat.lease = client.can_trust_home(MEMBERS_GROUP, &moment).then(|| {
            let leased = self.least_claim.as_ref().unwrap_or(&seat.owned);
            (at + SESSION_TIMEOUT, leased.clone())
        });
        drop(seat);
        Ok(self.ledger.borrow().check_owners(client.core.now())?)
    }
}

impl Sent {
    pub fn now(client: &Client) -> Self {
        Self(client.core.now(), client.cluster.moment())
    }
}

pub fn millis(duration: Duration) -> i32 {
    duration.as_millis() as i32
}
