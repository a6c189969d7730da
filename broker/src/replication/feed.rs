//! The leader's end of a link: one task, which streams every partition of this shard that one
//! shard of one follower has asked for.
//!
//! Partitions put themselves on the link's [`Mailbox`] as they change, so a turn costs in
//! proportion to those, and all of them leave in one send.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use klamm_runtime::Socket;
use klamm_runtime::local::Signal;
use klamm_settings::ReplicaSelector;
use klamm_storage::{Log, ReadError, ReadRequest, Records};

use super::Table;
use super::link::{Link, LinkError, next_message};
use super::wire::{Follow, Greeting, ToFollower, ToLeader};
use crate::connection::Outbox;
use crate::shard::{Alarm, Answer, Partition, Shard};

/// The most streams on a link, and the most answers that it may leave unread.
const MAX_STREAMS: usize = 1 << 20;
/// With this much unsent, nothing more is read from the logs.
const MAX_UNSENT_BYTES: usize = 1 << 20;
/// How long a new high watermark waits for records to ride with; less if consumers wait for it.
const MARKS_DELAY: Duration = Duration::from_millis(50);
const MARKS_DELAY_WITH_READERS: Duration = Duration::from_millis(1);

/// How partitions reach a link. They see to it that a stream is on each list at most once.
pub struct Mailbox {
    pub follower: i32,
    pub broker_epoch: u64,
    with_records: RefCell<VecDeque<u64>>,
    with_marks: RefCell<Vec<u64>>,
    has_urgent_marks: Cell<bool>,
    has_new_image: Cell<bool>,
    is_replaced: Cell<bool>,
    signal: Signal,
}

impl Mailbox {
    pub fn post_records(&self, stream: u64) {
        self.with_records.borrow_mut().push_back(stream);
        self.signal.notify();
    }

    pub fn post_marks(&self, stream: u64) {
        let mut streams = self.with_marks.borrow_mut();
        if streams.is_empty() {
            self.signal.notify();
        }
        streams.push(stream);
    }

    pub fn hurry_marks(&self) {
        self.raise(&self.has_urgent_marks);
    }

    /// Ends the link. If it is alive after all, the follower connects and asks again.
    pub fn replace(&self) {
        self.raise(&self.is_replaced);
    }

    pub(super) fn note_image(&self) {
        self.raise(&self.has_new_image);
    }

    fn raise(&self, flag: &Cell<bool>) {
        flag.set(true);
        self.signal.notify();
    }
}

type Reading = LocalBoxFuture<'static, (u64, Result<Records, ReadError>)>;

struct Feed<'a> {
    shard: &'a Rc<Shard>,
    mailbox: Rc<Mailbox>,
    outbox: Outbox,
    streams: Table<Rc<Partition>>,
    /// Asked for under a leader epoch that this shard has not heard of yet.
    early: Table<Follow>,
    unsent_answers: usize,
    /// May be negative, since a batch is never split.
    credit_bytes: i64,
    window_bytes: i64,
    /// Streams whose next records are on disk. They are read one at a time, and hold up no others.
    cold: VecDeque<u64>,
    reading: Option<Reading>,
    /// What has been sent from memory since the last such read began.
    hot_bytes: usize,
    marks_alarm: Option<Alarm<'a>>,
}

pub async fn serve(shard: &Rc<Shard>, socket: Socket, greeting: &Greeting) -> LinkError {
    let mailbox = Rc::new(Mailbox {
        follower: greeting.follower,
        broker_epoch: greeting.broker_epoch,
        with_records: RefCell::default(),
        with_marks: RefCell::default(),
        has_urgent_marks: Cell::new(false),
        has_new_image: Cell::new(true),
        is_replaced: Cell::new(false),
        signal: Signal::default(),
    });
    let key = (shard.replication.feeds.borrow_mut()).insert(Rc::clone(&mailbox));
    // The listener's sizes are meant for clients, and would limit a link far below its window.
    socket.leave_buffers_to_kernel();
    let mut link = Link::new(shard, socket);
    let mut feed = Feed {
        shard,
        mailbox,
        outbox: Outbox::default(),
        streams: Table::default(),
        early: Table::default(),
        unsent_answers: 0,
        credit_bytes: 0,
        window_bytes: 0,
        cold: VecDeque::new(),
        reading: None,
        hot_bytes: 0,
        marks_alarm: None,
    };
    feed.say(ToFollower::Welcome {
        shards: greeting.shards,
    });
    let error = loop {
        match poll_fn(|context| feed.step(context, &mut link)).await {
            Ok(()) => shard.core.yield_if_needed().await,
            Err(error) => break error,
        }
    };
    shard.replication.feeds.borrow_mut().remove(key);
    for (&stream, partition) in &feed.streams {
        partition.close_stream(shard, (&feed.mailbox, stream), false);
    }
    error
}

impl Feed<'_> {
    /// Does a bounded amount of work, and is ready if there may be more.
    fn step(
        &mut self,
        context: &mut Context<'_>,
        link: &mut Link<'_>,
    ) -> Poll<Result<(), LinkError>> {
        self.heed_news()?;
        let mut has_worked = false;
        if let Poll::Ready(input) = link.poll_receive(context) {
            let mut input = input?;
            while let Some(message) = next_message(&mut input, ToLeader::decode)? {
                self.handle(message)?;
            }
            let left_bytes = input.len();
            link.keep(left_bytes, 0);
            has_worked = true;
        }
        if link.is_pulse_due(context)? && self.outbox.is_empty() {
            self.say(ToFollower::Pulse);
        }
        let was_full = self.is_full();
        if !was_full {
            has_worked |= self.read_disk(context);
            has_worked |= self.read_memory();
            self.send_marks(context);
        }
        if self.outbox.poll_flush(context, &link.socket)?.is_ready() {
            self.unsent_answers = 0;
        }
        if has_worked || (was_full && !self.is_full()) {
            return Poll::Ready(Ok(()));
        }
        self.mailbox.signal.register(context.waker());
        Poll::Pending
    }

    fn is_full(&self) -> bool {
        self.outbox.unsent_bytes() >= MAX_UNSENT_BYTES
    }

    fn say(&mut self, message: ToFollower) {
        message.encode(self.outbox.buffer());
    }

    fn heed_news(&mut self) -> Result<(), LinkError> {
        let mailbox = &self.mailbox;
        let has_new_image = mailbox.has_new_image.take();
        if mailbox.is_replaced.get()
            || (has_new_image
                && (self.shard.replication).is_outdated(mailbox.follower, mailbox.broker_epoch))
        {
            return Err(LinkError::Replaced);
        }
        if has_new_image {
            for follow in std::mem::take(&mut self.early).into_values() {
                self.follow(follow);
            }
        }
        Ok(())
    }

    fn handle(&mut self, message: ToLeader) -> Result<(), LinkError> {
        let shard = self.shard;
        match message {
            ToLeader::Pulse => {}
            ToLeader::Credit(bytes) => {
                self.credit_bytes = self.credit_bytes.saturating_add_unsigned(bytes);
                self.window_bytes = self.window_bytes.max(self.credit_bytes);
            }
            ToLeader::Follow(follow) => {
                if (self.streams.len() + self.early.len()).max(self.unsent_answers) >= MAX_STREAMS {
                    return Err(LinkError::Refused("it asked for too many partitions"));
                }
                if self.streams.contains_key(&follow.stream) {
                    return Err(LinkError::Refused("it used a stream's number twice"));
                }
                self.follow(follow);
            }
            ToLeader::Synced { stream, offset } => {
                if let Some(partition) = self.streams.get(&stream) {
                    partition.follower_synced(shard, (&self.mailbox, stream), offset);
                }
            }
            ToLeader::Started { stream, offset } => {
                if let Some(partition) = self.streams.get(&stream) {
                    partition.follower_started(shard, (&self.mailbox, stream), offset);
                }
            }
            ToLeader::Leave { stream, is_deposed } => {
                self.early.swap_remove(&stream);
                if let Some(partition) = self.streams.swap_remove(&stream) {
                    partition.close_stream(shard, (&self.mailbox, stream), is_deposed);
                }
            }
        }
        Ok(())
    }

    fn follow(&mut self, follow: Follow) {
        let id = follow.partition;
        let partition = self.shard.topics().local(id.topic, id.index).ok().cloned();
        let answer =
            (partition.as_ref()).map(|it| it.open_stream(self.shard, &self.mailbox, follow));
        let message = match answer.zip(partition) {
            None | Some((Answer::NotYet, _)) => {
                self.early.insert(follow.stream, follow);
                return;
            }
            Some((Answer::Never, _)) => return,
            Some((Answer::Opened(marks), partition)) => {
                self.streams.insert(follow.stream, partition);
                marks
            }
            Some((Answer::Refused(message), _)) => message,
        };
        self.unsent_answers += 1;
        self.say(message);
    }

    /// The log of a stream that is still open, and what to read from it.
    fn next_read(&self, stream: u64) -> Option<(&Log, ReadRequest)> {
        let (log, offset) = self.streams.get(&stream)?.unsent((&self.mailbox, stream))?;
        let request = ReadRequest {
            offset,
            below: log.end_offset(),
            max_bytes: (self.credit_bytes as usize)
                .min(self.shard.settings.replica_fetch_max_bytes),
            at_least_one: true,
        };
        Some((log, request))
    }

    /// Says whether it has left work for the next step.
    fn read_memory(&mut self) -> bool {
        let cold = self.cold.len();
        while self.credit_bytes > 0 {
            if self.is_full() {
                return true;
            }
            let Some(stream) = self.mailbox.with_records.borrow_mut().pop_front() else {
                break;
            };
            match self
                .next_read(stream)
                .map(|(log, request)| log.read_cached(request))
            {
                Some(Some(read)) => {
                    self.hot_bytes += read.as_ref().map_or(0, |it| it.length);
                    self.send_records(stream, read);
                }
                Some(None) => self.cold.push_back(stream),
                None => {}
            }
        }
        self.cold.len() > cold
    }

    /// Says whether anything happened. A backlog leaves half of the window to the other streams, and
    /// takes turns with them if they fill that.
    fn read_disk(&mut self, context: &mut Context<'_>) -> bool {
        let has_turn = self.hot_bytes >= self.shard.settings.replica_fetch_max_bytes;
        let reserved_bytes = if has_turn { 0 } else { self.window_bytes / 2 };
        while self.reading.is_none()
            && self.credit_bytes > reserved_bytes
            && let Some(stream) = self.cold.pop_front()
        {
            self.hot_bytes = 0;
            self.reading = self.next_read(stream).map(|(log, request)| {
                let log = log.clone();
                Box::pin(async move { (stream, log.read(request).await) }) as Reading
            });
        }
        let Some(Poll::Ready((stream, read))) =
            self.reading.as_mut().map(|it| it.as_mut().poll(context))
        else {
            return false;
        };
        self.reading = None;
        self.send_records(stream, read);
        true
    }

    fn send_records(&mut self, stream: u64, read: Result<Records, ReadError>) {
        let Some(partition) = self.streams.get(&stream) else {
            return;
        };
        let outlet = (&self.mailbox, stream);
        match read {
            // The leadership may have ended while the disk was read.
            Ok(records) => {
                if let Some(head) = partition.note_sent(outlet, &records) {
                    self.credit_bytes -= records.length as i64;
                    self.say(head);
                    for part in records.parts {
                        self.outbox.push(part);
                    }
                }
            }
            Err(ReadError::OutOfRange) => {
                let message = partition.outrun(self.shard, outlet);
                self.streams.swap_remove(&stream);
                message.into_iter().for_each(|it| self.say(it));
            }
            // The partition hears of that from its store, and resigns.
            Err(ReadError::Storage(_)) => {}
        }
    }

    fn send_marks(&mut self, context: &Context<'_>) {
        if self.mailbox.with_marks.borrow().is_empty() {
            return;
        }
        let shard = self.shard;
        let alarm = self.marks_alarm.get_or_insert_with(|| {
            let delay = match shard.settings.replica_selector {
                ReplicaSelector::Leader => MARKS_DELAY,
                ReplicaSelector::RackAware => MARKS_DELAY_WITH_READERS,
            };
            shard.timers.alarm(shard.core.now() + delay)
        });
        if self.mailbox.has_urgent_marks.take() || alarm.has_rung(context) {
            self.marks_alarm = None;
            for stream in self.mailbox.with_marks.take() {
                let partition = self.streams.get(&stream);
                let marks = partition.and_then(|it| it.new_marks((&self.mailbox, stream)));
                marks.into_iter().for_each(|it| self.say(it));
            }
        }
    }
}
