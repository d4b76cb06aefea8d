//! Reads the packets that a job sends, and builds the UDP and ICMP ones it gets back.

use std::net::SocketAddrV4;

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    Icmpv4DstUnreachable, Icmpv4Message, Icmpv4Packet, IpProtocol, Ipv4Packet, Ipv4Repr, TcpPacket,
    UdpPacket, UdpRepr,
};

use super::JOB_ADDRESS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Protocol {
    Tcp,
    Udp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Flow {
    pub protocol: Protocol,
    pub job_port: u16,
    pub remote: SocketAddrV4,
}

pub(super) struct Packet<'a> {
    pub flow: Flow,
    /// Whether it may start a flow.
    pub opens: bool,
    pub payload: &'a [u8],
}

/// `None` for all but a whole TCP or UDP packet from the job to one host.
pub(super) fn parse(bytes: &[u8]) -> Option<Packet<'_>> {
    let ip = Ipv4Packet::new_checked(bytes).ok()?;
    let to = ip.dst_addr();
    let is_whole = ip.version() == 4 && !ip.more_frags() && ip.frag_offset() == 0;
    if !is_whole
        || ip.src_addr() != JOB_ADDRESS
        || to.is_multicast()
        || to.is_broadcast()
        || to.is_unspecified()
    {
        return None;
    }
    let (protocol, job_port, port, opens, payload) = match ip.next_header() {
        IpProtocol::Tcp => {
            let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
            (Protocol::Tcp, tcp.src_port(), tcp.dst_port(), tcp.syn() && !tcp.ack(), tcp.payload())
        }
        IpProtocol::Udp => {
            let udp = UdpPacket::new_checked(ip.payload()).ok()?;
            (Protocol::Udp, udp.src_port(), udp.dst_port(), true, udp.payload())
        }
        _ => return None,
    };
    Some(Packet {
        flow: Flow { protocol, job_port, remote: SocketAddrV4::new(to, port) },
        opens,
        payload,
    })
}

fn reply(
    flow: Flow,
    next_header: IpProtocol,
    payload_len: usize,
    fill: impl FnOnce(&mut [u8]),
) -> Vec<u8> {
    let header = Ipv4Repr {
        src_addr: *flow.remote.ip(),
        dst_addr: JOB_ADDRESS,
        next_header,
        payload_len,
        hop_limit: 64,
    };
    let mut packet = Ipv4Packet::new_unchecked(vec![0; header.buffer_len() + payload_len]);
    header.emit(&mut packet, &ChecksumCapabilities::default());
    fill(packet.payload_mut());
    packet.into_inner()
}

/// `payload` must leave room for the headers within 64 KiB.
pub(super) fn datagram(flow: Flow, payload: &[u8]) -> Vec<u8> {
    let header = UdpRepr { src_port: flow.remote.port(), dst_port: flow.job_port };
    reply(flow, IpProtocol::Udp, header.header_len() + payload.len(), |bytes| {
        let (from, to) = ((*flow.remote.ip()).into(), JOB_ADDRESS.into());
        let fill = |room: &mut [u8]| room.copy_from_slice(payload);
        header.emit(
            &mut UdpPacket::new_unchecked(bytes),
            &from,
            &to,
            payload.len(),
            fill,
            &ChecksumCapabilities::default(),
        );
    })
}

/// Quotes the start of `refused`, by which the job's kernel finds the socket.
pub(super) fn port_unreachable(flow: Flow, refused: &[u8]) -> Vec<u8> {
    let quoted = &refused[..refused.len().min(68)];
    reply(flow, IpProtocol::Icmp, 8 + quoted.len(), |bytes| {
        let mut icmp = Icmpv4Packet::new_unchecked(bytes);
        icmp.set_msg_type(Icmpv4Message::DstUnreachable);
        icmp.set_msg_code(Icmpv4DstUnreachable::PortUnreachable.into());
        icmp.data_mut().copy_from_slice(quoted);
        icmp.fill_checksum();
    })
}

/// A SYN from port 1000 of the job to 10.0.0.1:80.
#[cfg(any(test, fuzzing))]
const SYN: [u8; 44] = [
    0x45, 0, 0, 44, 0, 0, 0x40, 0, 64, 6, 0, 0, 192, 0, 0, 2, 10, 0, 0, 1, //
    3, 232, 0, 80, 0, 0, 0, 1, 0, 0, 0, 0, 0x60, 2, 255, 255, 0, 0, 0, 0, 2, 4, 5, 180,
];

/// Answers each as the relay would, with no socket. It panics unless every answer is well formed.
#[cfg(any(test, fuzzing))]
pub(crate) fn answer_packets<'a>(packets: impl Iterator<Item = &'a [u8]>) {
    use super::tcp::Stack;
    let mut check = |reply: &[u8]| {
        let reply = Ipv4Packet::new_checked(reply).unwrap();
        assert!(reply.verify_checksum() && reply.dst_addr() == JOB_ADDRESS);
    };
    let flow = parse(&SYN).unwrap().flow;
    let mut stack = Stack::new(flow);
    stack.listen(flow);
    for bytes in packets {
        match parse(bytes) {
            Some(packet) if packet.flow == flow => stack.poll(Some(bytes), &mut check),
            Some(Packet { flow, .. }) if flow.protocol == Protocol::Tcp => {
                Stack::new(flow).reset(bytes, &mut check)
            }
            Some(Packet { flow, payload, .. }) => {
                [datagram(flow, payload), port_unreachable(flow, bytes)]
                    .iter()
                    .for_each(|reply| check(reply))
            }
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(contd_core::seeded!(2000))]

        #[test]
        fn mangled_packets_get_only_well_formed_answers(
            damage in prop::collection::vec(prop::collection::vec((0..SYN.len(), prop_oneof![any::<u8>(), Just(17)]), 0..5), 1..8),
        ) {
            let mangled = damage.into_iter().map(|damage| {
                let mut bytes = SYN;
                damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
                bytes
            });
            answer_packets(mangled.collect::<Vec<_>>().iter().map(|bytes| &bytes[..]));
        }
    }
}
