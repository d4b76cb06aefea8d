//! Relays one TCP connection: smoltcp plays the far end to the job, and a real socket talks to
//! the real one.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::packet::Flow;
use super::{JOB_ADDRESS, MTU, Tun};

const WINDOW: usize = 256 << 10;

pub(super) async fn relay(
    tun: Arc<Tun>,
    flow: Flow,
    target: SocketAddr,
    syn: Vec<u8>,
    packets: mpsc::Receiver<Vec<u8>>,
) {
    // The SYN is answered only once the real connection stands, so the job learns the truth.
    let Ok(far) = TcpStream::connect(target).await else { return super::refuse(&tun, flow, &syn) };
    let _ = far.set_nodelay(true);
    // The job's own keepalives end here, and would never notice a peer lost in a suspend.
    let _ = rustix::net::sockopt::set_socket_keepalive(&far, true)
        .and_then(|()| rustix::net::sockopt::set_tcp_keepidle(&far, Duration::from_secs(60)));
    let mut stack = Stack::new(flow);
    let handle = stack.listen(flow);
    Connection { stack, handle, far, far_end: None, job_has_finished: false }
        .run(&tun, syn, packets)
        .await;
}

struct Connection {
    stack: Stack,
    handle: SocketHandle,
    far: TcpStream,
    far_end: Option<FarEnd>,
    job_has_finished: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum FarEnd {
    Closed,
    Reset,
}

impl Connection {
    async fn run(mut self, tun: &Tun, syn: Vec<u8>, mut packets: mpsc::Receiver<Vec<u8>>) {
        let mut packet = Some(syn);
        loop {
            self.stack.poll(packet.as_deref(), &mut |reply| tun.send(reply));
            let state = self.socket().state();
            self.job_has_finished |= matches!(
                state,
                State::CloseWait | State::LastAck | State::Closing | State::TimeWait
            );
            if matches!(state, State::Closed | State::TimeWait | State::Listen) {
                break;
            }
            if self.send_to_far() | self.receive_from_far() {
                packet = packets.try_recv().ok();
                tokio::task::coop::consume_budget().await;
                continue;
            }
            let (has_data, has_room) =
                (self.socket().can_recv(), self.socket().can_send() && self.far_end.is_none());
            let timer = self
                .stack
                .interface
                .poll_delay(Instant::now(), &self.stack.sockets)
                .map(Duration::from);
            packet = tokio::select! {
                Some(packet) = packets.recv() => Some(packet),
                _ = self.far.writable(), if has_data => None,
                _ = self.far.readable(), if has_room => None,
                () = tokio::time::sleep(timer.unwrap_or_default()), if timer.is_some() => None,
                else => break,
            };
        }
        drop(packets);
        if !self.job_has_finished {
            // The job reset the connection. Closing with no linger does the same.
            let _ = rustix::net::sockopt::set_socket_linger(&self.far, Some(Duration::ZERO));
            return;
        }
        let mut rest = vec![0; self.socket().recv_queue()];
        let length = self.socket().recv_slice(&mut rest).unwrap_or(0);
        let _ = self.far.write_all(&rest[..length]).await;
    }

    fn socket(&mut self) -> &mut Socket<'static> {
        self.stack.sockets.get_mut(self.handle)
    }

    /// Returns whether anything moved.
    fn send_to_far(&mut self) -> bool {
        let socket: &mut Socket<'_> = self.stack.sockets.get_mut(self.handle);
        if !socket.can_recv() {
            if self.job_has_finished {
                let _ = rustix::net::shutdown(&self.far, rustix::net::Shutdown::Write);
            }
            return false;
        }
        let written = socket.recv(|data| consumed(self.far.try_write(data)));
        match written {
            Ok(Err(error)) if error.kind() == ErrorKind::WouldBlock => false,
            Ok(Ok(_)) => true,
            // What the far end said before it went, such as an error page, is passed on first.
            _ if self.far_end.is_none() || socket.send_queue() > 0 => {
                socket.recv(|data| (data.len(), ())).is_ok()
            }
            _ => {
                socket.abort();
                true
            }
        }
    }

    /// Returns whether anything moved.
    fn receive_from_far(&mut self) -> bool {
        let socket: &mut Socket<'_> = self.stack.sockets.get_mut(self.handle);
        if self.far_end == Some(FarEnd::Reset) && socket.send_queue() == 0 {
            socket.abort();
            return true;
        }
        if self.far_end.is_some() || !socket.can_send() {
            return false;
        }
        match socket.send(|room| consumed(self.far.try_read(room))) {
            Ok(Err(error)) if error.kind() == ErrorKind::WouldBlock => return false,
            Ok(Ok(0)) => {
                self.far_end = Some(FarEnd::Closed);
                socket.close();
            }
            Ok(Ok(_)) => {}
            _ => self.far_end = Some(FarEnd::Reset),
        }
        true
    }
}

fn consumed(result: io::Result<usize>) -> (usize, io::Result<usize>) {
    (*result.as_ref().unwrap_or(&0), result)
}

/// A network stack that holds the one address the job asked for.
pub(super) struct Stack {
    interface: Interface,
    sockets: SocketSet<'static>,
}

impl Stack {
    pub(super) fn new(flow: Flow) -> Self {
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = Instant::now().total_micros().unsigned_abs();
        let mut interface =
            Interface::new(config, &mut Wire { incoming: None, send: &mut |_| {} }, Instant::now());
        interface.update_ip_addrs(|addresses| {
            addresses.extend([IpCidr::new((*flow.remote.ip()).into(), 32)])
        });
        let _ = interface.routes_mut().add_default_ipv4_route(JOB_ADDRESS);
        Self { interface, sockets: SocketSet::new(Vec::new()) }
    }

    pub(super) fn listen(&mut self, flow: Flow) -> SocketHandle {
        let mut socket =
            Socket::new(SocketBuffer::new(vec![0; WINDOW]), SocketBuffer::new(vec![0; WINDOW]));
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        // On port 0 it stays closed, and the job is reset.
        let _ = socket.listen(flow.remote.port());
        self.sockets.add(socket)
    }

    /// With no socket listening, the stack answers `packet` with a reset.
    pub(super) fn reset(mut self, packet: &[u8], send: &mut dyn FnMut(&[u8])) {
        self.poll(Some(packet), send);
    }

    pub(super) fn poll(&mut self, incoming: Option<&[u8]>, send: &mut dyn FnMut(&[u8])) {
        self.interface.poll(Instant::now(), &mut Wire { incoming, send }, &mut self.sockets);
    }
}

/// The device of a [`Stack`] for the length of one poll.
struct Wire<'a> {
    incoming: Option<&'a [u8]>,
    send: &'a mut dyn FnMut(&[u8]),
}

struct Incoming<'a>(&'a [u8]);
struct Outgoing<'a>(&'a mut dyn FnMut(&[u8]));

impl phy::Device for Wire<'_> {
    type RxToken<'a>
        = Incoming<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outgoing<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Incoming<'_>, Outgoing<'_>)> {
        Some((Incoming(self.incoming.take()?), Outgoing(self.send)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Outgoing<'_>> {
        Some(Outgoing(self.send))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = MTU;
        // Nothing is damaged on the way from the job's kernel.
        capabilities.checksum.ipv4 = Checksum::Tx;
        capabilities.checksum.tcp = Checksum::Tx;
        capabilities
    }
}

impl phy::RxToken for Incoming<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Outgoing<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        let mut packet = vec![0; length];
        let result = fill(&mut packet);
        (self.0)(&packet);
        result
    }
}
