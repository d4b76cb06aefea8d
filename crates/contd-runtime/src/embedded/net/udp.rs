//! Relays the datagrams of one UDP flow.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::mpsc;

use super::packet::{self, Flow};
use super::{MTU, Tun};

const IDLE: Duration = Duration::from_secs(60);
const HEADERS: usize = 28;

pub(super) async fn relay(
    tun: Arc<Tun>,
    flow: Flow,
    target: SocketAddr,
    first: Vec<u8>,
    mut packets: mpsc::Receiver<Vec<u8>>,
) {
    if exchange(&tun, flow, target, &first, &mut packets).await.is_err() {
        super::refuse(&tun, flow, &first);
    }
}

async fn exchange(
    tun: &Tun,
    flow: Flow,
    target: SocketAddr,
    first: &[u8],
    packets: &mut mpsc::Receiver<Vec<u8>>,
) -> io::Result<()> {
    let any: SocketAddr = if target.is_ipv4() {
        (Ipv4Addr::UNSPECIFIED, 0).into()
    } else {
        (Ipv6Addr::UNSPECIFIED, 0).into()
    };
    let far = UdpSocket::bind(any).await?;
    far.connect(target).await?;
    let payload =
        |bytes: &[u8]| packet::parse(bytes).map_or(Vec::new(), |packet| packet.payload.to_vec());
    far.send(&payload(first)).await?;
    let (mut buffer, mut unanswered) = (Vec::with_capacity(MTU - HEADERS), 1usize);
    // Each lookup comes from a new port, so a DNS flow must not wait out its idle time.
    while target.port() != 53 || unanswered > 0 || !packets.is_empty() {
        buffer.clear();
        tokio::select! {
            Some(bytes) = packets.recv() => {
                far.send(&payload(&bytes)).await?;
                unanswered += 1;
            }
            received = far.recv_buf(&mut buffer) => {
                received?;
                tun.send(&packet::datagram(flow, &buffer));
                unanswered = unanswered.saturating_sub(1);
            }
            _ = far.ready(Interest::ERROR) => return Err(io::ErrorKind::ConnectionRefused.into()),
            () = tokio::time::sleep(IDLE) => break,
        }
    }
    Ok(())
}
