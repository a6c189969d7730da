//! A blocking connection that sends any request at any version. Each API's file adds its own shorthands.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::io::{ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{RequestHeader, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::broker::Kind;
use crate::support::{PATIENCE, wait_for};

const CLIENT_ID: &str = "wire";

/// An error code, in a form that reads well in an assertion.
pub type Outcome<T = ()> = Result<T, ResponseError>;

pub fn outcome(error_code: i16) -> Outcome {
    ResponseError::try_from_code(error_code).map_or(Ok(()), Err)
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

pub fn name(topic: &str) -> TopicName {
    TopicName(text(topic))
}

/// A request with its header, but without the length that goes before it.
pub fn encode<R: Request>(version: i16, correlation_id: i32, request: &R) -> Vec<u8> {
    encode_from(CLIENT_ID, version, correlation_id, request)
}

fn encode_from<R: Request>(id: &str, version: i16, correlation_id: i32, request: &R) -> Vec<u8> {
    let mut bytes = Vec::new();
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(text(id)))
        .encode(&mut bytes, R::header_version(version))
        .unwrap();
    request.encode(&mut bytes, version).unwrap();
    bytes
}

/// Reads a response frame, which must have no byte to spare.
#[track_caller]
pub fn decode<R: Request>(mut frame: Bytes, version: i16) -> R::Response {
    ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
    let response = R::Response::decode(&mut frame, version).unwrap();
    assert_eq!(frame, Bytes::new(), "bytes after the response");
    response
}

pub fn framed(payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_i32(payload.len().try_into().unwrap());
    frame.put_slice(payload);
    frame
}

/// A request that has been sent.
pub struct Pending<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

pub struct Client {
    pub kind: Kind,
    pub address: SocketAddr,
    pub id: &'static str,
    /// The API key and version of each response so far.
    pub answered: BTreeSet<(i16, i16)>,
    prefix: String,
    stream: TcpStream,
    correlation_id: i32,
}

impl Client {
    pub fn connect(address: SocketAddr, kind: Kind, prefix: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self {
            kind,
            address,
            id: CLIENT_ID,
            answered: BTreeSet::new(),
            prefix: prefix.into(),
            stream,
            correlation_id: 0,
        }
    }

    /// A topic name that no other test uses on this broker.
    pub fn own(&self, label: &str) -> String {
        format!("{}{label}", self.prefix)
    }

    /// Calls at the newest version.
    #[track_caller]
    pub fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.call_at(R::VERSIONS.max, request)
    }

    #[track_caller]
    pub fn call_at<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let pending = self.send_at(version, request);
        self.receive(pending)
    }

    pub fn send<R: Request>(&mut self, request: &R) -> Pending<R> {
        self.send_at(R::VERSIONS.max, request)
    }

    pub fn send_at<R: Request>(&mut self, version: i16, request: &R) -> Pending<R> {
        let (frame, pending) = self.prepare(version, request);
        self.write(&frame);
        pending
    }

    /// Makes a frame for the caller to write.
    pub fn prepare<R: Request>(&mut self, version: i16, request: &R) -> (Vec<u8>, Pending<R>) {
        self.correlation_id += 1;
        let correlation_id = self.correlation_id;
        let frame = framed(&encode_from(self.id, version, correlation_id, request));
        (
            frame,
            Pending {
                correlation_id,
                version,
                request: PhantomData,
            },
        )
    }

    /// Reads the next response, which must be the one to `pending`.
    #[track_caller]
    pub fn receive<R: Request>(&mut self, pending: Pending<R>) -> R::Response {
        let Pending {
            correlation_id,
            version,
            ..
        } = pending;
        let frame = self
            .read_frame()
            .expect("a response, not a closed connection");
        assert_eq!(
            frame[..4],
            correlation_id.to_be_bytes(),
            "responses come in order"
        );
        let response = decode::<R>(frame, version);
        self.answered.insert((R::KEY, version));
        response
    }

    /// Writes as much as the broker takes before it closes the connection, which the next read then shows.
    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        if let Err(error) = self.stream.write_all(bytes) {
            assert!(means_closed(error.kind()), "cannot write: {error}");
        }
    }

    /// For writing from another thread while this one reads.
    pub fn writer(&self) -> TcpStream {
        self.stream.try_clone().unwrap()
    }

    /// Tells the broker that no more bytes will come.
    pub fn finish_writing(&mut self) {
        if let Err(error) = self.stream.shutdown(Shutdown::Write) {
            assert!(means_closed(error.kind()), "cannot shut down: {error}");
        }
    }

    /// The next frame, or `None` if the broker has closed the connection.
    #[track_caller]
    pub fn read_frame(&mut self) -> Option<Bytes> {
        let mut length = [0; 4];
        match self.stream.read_exact(&mut length) {
            Ok(()) => {}
            Err(error) if means_closed(error.kind()) => return None,
            Err(error) => panic!("neither a response nor a closed connection: {error}"),
        }
        let mut frame = vec![0; i32::from_be_bytes(length).try_into().unwrap()];
        self.stream.read_exact(&mut frame).expect("a whole frame");
        Some(frame.into())
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(self.read_frame(), None, "the connection should be closed");
    }

    /// Asserts that the connection is open and that nothing arrives for a moment. A slow broker passes too.
    #[track_caller]
    pub fn assert_silent(&mut self) {
        self.stream
            .set_read_timeout(Some(Duration::from_millis(100)))
            .unwrap();
        let seen = self.stream.peek(&mut [0]).map_err(|error| error.kind());
        assert_eq!(
            seen,
            Err(ErrorKind::WouldBlock),
            "nothing should arrive yet"
        );
        self.stream.set_read_timeout(Some(PATIENCE)).unwrap();
    }

    /// Asserts that an admin change which was just acknowledged can be seen. Klamm applies a change before it
    /// answers; Kafka does so a little later, and gets the time for it.
    #[track_caller]
    pub fn assert_applied<T: PartialEq + Debug>(
        &mut self,
        observe: impl Fn(&mut Self) -> T,
        expected: T,
    ) {
        let deadline = Instant::now() + PATIENCE / 4;
        let seen = wait_for("the change", || {
            let seen = observe(self);
            (seen == expected || self.kind == Kind::Klamm || Instant::now() > deadline)
                .then_some(seen)
        });
        assert_eq!(seen, expected);
    }
}

fn means_closed(kind: ErrorKind) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, NotConnected, UnexpectedEof};
    matches!(
        kind,
        BrokenPipe | ConnectionReset | NotConnected | UnexpectedEof
    )
}
