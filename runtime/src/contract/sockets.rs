//! Listeners and sockets.

use std::io::{ErrorKind, IoSlice};
use std::path::Path;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::FutureExt;
use futures_util::future::{join, join3};

use super::{assert_fails, files, pattern, second_core};
use crate::{Advice, Connection, Core, Host, Listener, Socket, SocketOptions, oneshot};

/// Far less than the cases send, so that senders have to wait.
const SMALL_BUFFERS: SocketOptions = SocketOptions {
    send_buffer_bytes: Some(128 << 10),
    receive_buffer_bytes: Some(128 << 10),
};

async fn listen(core: &Core) -> Listener {
    let addresses = core.resolve("127.0.0.1", 0).await.unwrap();
    core.listen(addresses[0], SMALL_BUFFERS).unwrap()
}

async fn connect(core: &Core) -> (Socket, Connection) {
    let listener = listen(core).await;
    assert!(listener.accept().now_or_never().is_none());
    let connecting = core.connect(listener.local_address(), SMALL_BUFFERS);
    let (client, server) = join(connecting, listener.accept()).await;
    (client.unwrap(), server.unwrap())
}

async fn pair(core: &Core) -> (Socket, Socket) {
    let (client, server) = connect(core).await;
    (client, core.adopt(server).unwrap())
}

async fn send(socket: &Socket, bytes: &[u8]) {
    let parts = &mut [IoSlice::new(bytes)];
    socket.send(parts, false).await.unwrap();
}

async fn receive_exactly(socket: &Socket, length: usize) -> BytesMut {
    let mut bytes = BytesMut::new();
    while bytes.len() < length {
        let missing = length - bytes.len();
        assert_ne!(socket.receive(&mut bytes, missing).await.unwrap(), 0);
    }
    bytes
}

async fn receive_to_end(socket: &Socket) -> BytesMut {
    let mut bytes = BytesMut::new();
    while socket.receive(&mut bytes, 100_000).await.unwrap() > 0 {}
    bytes
}

pub async fn bytes_arrive_in_order_and_then_the_end(core: &Core) {
    let (client, server) = pair(core).await;
    let mut buffer = BytesMut::with_capacity(100);
    assert_fails(server.try_receive(&mut buffer, 100), ErrorKind::WouldBlock);
    assert!(server.receive(&mut buffer, 100).now_or_never().is_none());

    // Bytes left behind by a limit stay readable without any new event.
    send(&client, b"0123456789").await;
    assert_eq!(receive_exactly(&server, 4).await, "0123");
    assert_eq!(receive_exactly(&server, 6).await, "456789");
    send(&server, b"reply").await;
    assert_eq!(receive_exactly(&client, 5).await, "reply");

    // The end is seen even if it came together with the last bytes.
    send(&client, b"last").await;
    drop(client);
    core.sleep(Duration::from_millis(1)).await;
    assert_eq!(receive_to_end(&server).await, "last");
    assert_eq!(server.receive(&mut buffer, 100).await.unwrap(), 0);
}

/// Both directions at once, in more parts than one system call takes.
pub async fn a_sender_waits_for_its_receiver(core: &Core) {
    let (client, server) = pair(core).await;
    let data = pattern(2 << 20);
    let mut parts: Vec<_> = data.chunks(1000).map(IoSlice::new).collect();
    let echo = async {
        let mut bytes = BytesMut::new();
        while server.receive(&mut bytes, 50_000).await.unwrap() > 0 {
            send(&server, &bytes.split()).await;
        }
    };
    let read_back = async {
        assert!(receive_exactly(&client, data.len()).await == data);
        client.shutdown();
    };
    let (sent, (), ()) = join3(client.send(&mut parts, false), echo, read_back).await;
    sent.unwrap();
}

pub async fn shutdown_ends_waits(core: &Core) {
    let (client, _server) = pair(core).await;
    let data = vec![0; 16 << 20];
    let parts = &mut [IoSlice::new(&data)];
    let shut = async {
        core.sleep(Duration::from_millis(1)).await;
        client.shutdown();
    };
    let sending = client.send(parts, false);
    let (sent, received, ()) = join3(sending, receive_to_end(&client), shut).await;
    assert!(sent.is_err());
    assert_eq!(received, "");
}

pub async fn a_vanished_peer_fails_sends(core: &Core) {
    let (client, server) = pair(core).await;
    drop(server);
    let data = [0; 10_000];
    while client.send(&mut [IoSlice::new(&data)], false).await.is_ok() {
        core.yield_now().await;
    }
}

pub async fn ports_are_exclusive_until_dropped(core: &Core) {
    let listener = listen(core).await;
    let address = listener.local_address();
    assert_ne!(address.port(), 0);
    assert_fails(core.listen(address, SMALL_BUFFERS), ErrorKind::AddrInUse);

    // Connections that wait together are all accepted.
    let mut clients = Vec::new();
    for _ in 0..3 {
        clients.push(core.connect(address, SMALL_BUFFERS).await.unwrap());
    }
    for _ in &clients {
        assert_eq!(listener.accept().await.unwrap().peer.ip(), address.ip());
    }

    drop(listener);
    let refused = core.connect(address, SMALL_BUFFERS).await;
    assert_fails(refused, ErrorKind::ConnectionRefused);
    core.listen(address, SMALL_BUFFERS).unwrap();
}

pub async fn file_ranges_are_sent_from_any_core(host: &Host, core: &Core, directory: &Path) {
    let data = pattern(2_500_000);
    for is_cached in [true, false] {
        let path = directory.join("sent");
        let file = files::create(core, &path, &data).await;
        if !is_cached {
            file.sync().await.unwrap();
            file.advise(Advice::DropCache).await.unwrap();
        }
        let (middle, past_end) = (file.range(13, 2_400_000), file.range(2_499_990, 11));
        let empty = file.range(5, 0);
        drop(file);
        core.remove_file(&path).await.unwrap();

        // The connection has been this core's before it is the other's.
        let (client, server) = pair(core).await;
        assert!(server.clone().release().is_err());
        let server = server.release().unwrap();
        let (report, cut_short) = oneshot::channel();
        let serve = |core: Core| async move {
            let socket = core.adopt(server).unwrap();
            let header = &mut [IoSlice::new(b"head")];
            socket.send(header, true).await.unwrap();
            socket.send_file(&middle).await.unwrap();
            socket.send_file(&empty).await.unwrap();
            send(&socket, b"tail").await;
            report.send(socket.send_file(&past_end).await);
        };
        host.start_core(second_core(), serve).unwrap();
        let expected = [b"head", &data[13..2_400_013], b"tail"].concat();
        assert!(receive_to_end(&client).await.starts_with(&expected));
        assert_fails(cut_short.await.unwrap(), ErrorKind::UnexpectedEof);
    }
}
