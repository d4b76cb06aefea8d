//! The servers that the network tests talk to. `scripts/test-real-parts.sh` starts `world` in a
//! namespace of its own, and `dns` on the loopback of the namespace where the tests run.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

const WORLD: [u8; 4] = [198, 51, 100, 2];

fn main() -> io::Result<()> {
    if std::env::args().nth(1).as_deref() == Some("dns") {
        return serve_udp("127.0.0.53:53", answer_lookup);
    }
    serve_tcp(7, |client| io::copy(&mut &client, &mut &client).map(drop))?;
    serve_tcp(9, count_slowly)?;
    serve_tcp(13, greet_and_reset)?;
    serve_udp("198.51.100.2:7", |datagram| Some(datagram.to_vec()))
}

fn serve_tcp(port: u16, serve: fn(TcpStream) -> io::Result<()>) -> io::Result<()> {
    let listener = TcpListener::bind(("0.0.0.0", port))?;
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|client| drop(thread::spawn(move || serve(client))))
    });
    Ok(())
}

fn serve_udp(address: &str, answer: fn(&[u8]) -> Option<Vec<u8>>) -> io::Result<()> {
    let (socket, mut buffer) = (UdpSocket::bind(address)?, [0; 2048]);
    loop {
        let (length, client) = socket.recv_from(&mut buffer)?;
        if let Some(answer) = answer(&buffer[..length]) {
            socket.send_to(&answer, client)?;
        }
    }
}

fn count_slowly(mut client: TcpStream) -> io::Result<()> {
    let mut total = 0;
    while let length @ 1.. = io::copy(&mut (&client).take(1 << 20), &mut io::sink())? {
        total += length;
        thread::sleep(Duration::from_millis(50));
    }
    write!(client, "{total}")
}

fn greet_and_reset(mut client: TcpStream) -> io::Result<()> {
    client.write_all(b"hello")?;
    client.read_exact(&mut [0])?;
    Ok(rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO))?)
}

/// Knows the IPv4 address of `world.test`, and no other name.
fn answer_lookup(query: &[u8]) -> Option<Vec<u8>> {
    let name_length = query.get(12..)?.iter().position(|&byte| byte == 0)?;
    let question = query.get(12..12 + name_length + 5)?;
    let is_known = question.starts_with(b"\x05world\x04test\0");
    let has_answer = is_known && question.ends_with(&[0, 1, 0, 1]);
    let header = [
        query[0],
        query[1],
        0x81,
        if is_known { 0x80 } else { 0x83 },
        0,
        1,
        0,
        has_answer.into(),
        0,
        0,
        0,
        0,
    ];
    let record = [&[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4][..], &WORLD].concat();
    Some([&header[..], question, if has_answer { &record } else { &[] }].concat())
}
