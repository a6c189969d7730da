//! Queues between cores.

use futures_util::future::{join, join_all};

use super::second_core;
use crate::queue::{self, SendError};
use crate::{Core, Host, oneshot};

/// Several tasks send through a tiny queue to a core that echoes through another.
pub async fn a_full_queue_waits_and_keeps_order(host: &Host, core: &Core) {
    const TASKS: usize = 3;
    const MESSAGES: usize = 300;
    let (there, mut arrivals) = queue::channel::<(usize, usize)>(2);
    let (back, mut echoes) = queue::channel(1);
    let echo = |core: Core| async move {
        let back = back.bind(&core);
        while let Some(message) = arrivals.receive().await {
            back.send(message).await.unwrap();
        }
    };
    host.start_core(second_core(), echo).unwrap();

    let there = there.bind(core);
    for task in 0..TASKS {
        let there = there.clone();
        core.spawn(async move {
            for number in 0..MESSAGES {
                there.send((task, number)).await.unwrap();
            }
        });
    }
    drop(there);
    let mut next = [0; TASKS];
    while let Some((task, number)) = echoes.receive().await {
        assert_eq!(number, next[task]);
        next[task] += 1;
    }
    assert_eq!(next, [MESSAGES; TASKS]);
}

pub async fn either_end_sees_the_other_go(host: &Host, core: &Core) {
    let (inlet, receiver) = queue::channel(1);
    let sender = inlet.bind(core);
    let (queued, queued_dropped) = oneshot::channel::<()>();
    let message = || oneshot::channel().0;
    sender.try_send(queued).unwrap();
    let refused = sender.try_send(message());
    assert!(matches!(refused, Err(SendError::Full(_))));

    let (stop, stopped) = oneshot::channel();
    let hold = |_| async move {
        let _receiver = receiver;
        stopped.await;
    };
    host.start_core(second_core(), hold).unwrap();
    let waiting = join_all([sender.send(message()), sender.send(message())]);
    let (sent, ()) = join(waiting, async { stop.send(()) }).await;
    assert!(
        sent.iter()
            .all(|sent| matches!(sent, Err(SendError::Closed(_))))
    );
    assert_eq!(queued_dropped.await, None);

    let (inlet, mut receiver) = queue::channel::<()>(1);
    drop(inlet);
    assert_eq!(receiver.receive().await, None);

    let (sender, receiver) = oneshot::channel::<()>();
    assert!(!sender.is_closed());
    drop(receiver);
    assert!(sender.is_closed());
}
