//! The server, without gdb.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use crate::common::{assert_has, ptdec, run, run_with_input, shared};

fn replay(arguments: &str) -> Option<Command> {
    let mut command = ptdec();
    command.current_dir(shared("generated/walk")?).arg("replay").args(arguments.split(' '));
    Some(command)
}

fn packet(text: &str) -> String {
    format!("${text}#{:02x}", text.bytes().fold(0, u8::wrapping_add))
}

#[test]
fn a_malformed_packet_ends_the_connection_with_a_message() {
    let endless = format!("${}", "a".repeat(100_000));
    for (input, fault) in [
        ("$g#00", "checksum is wrong"),
        ("$qSupported", "cut short"),
        ("$g#6", "cut short"),
        ("hello", "does not start with"),
        (&packet("mzz,zz"), "cannot be read"),
        (&packet("Z0,"), "cannot be read"),
        (&endless, "longer than 16 KB"),
        ("-", "sent again"),
    ] {
        let Some(mut command) = replay("--stdio --symfs symfs pt-thread.data") else { return };
        let ran = run_with_input(&mut command, input.as_bytes()).exits(1);
        assert_has(&ran.stderr, &["malformed packet", fault]);
    }
}

#[test]
fn the_port_serves_the_next_connection_after_a_bad_one() {
    let Some(mut command) = replay("--port 0 --elf symfs/opt/sample/walk pt.raw") else { return };
    let mut server = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut messages = BufReader::new(server.stderr.take().unwrap()).lines().map(Result::unwrap);
    let ready = messages.find(|line| line.contains("16153 instructions are ready")).unwrap();
    let address = ready.rsplit(' ').next().unwrap();
    assert!(address.starts_with("127.0.0.1:"));
    let exchange = |request: &str| {
        let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    };
    exchange("$g#00");
    assert!(messages.next().unwrap().contains("malformed packet"));
    // The ELF header is loaded too, but it is not code.
    let reply = exchange(&["m401000,1", "m400000,1", "M401000,1:90", "D"].map(packet).concat());
    let answers: Vec<_> =
        reply.split('$').skip(1).map(|it| it.split('#').next().unwrap()).collect();
    assert!(
        matches!(answers[..], [code, "E0e", refusal, "OK"] if code.len() == 2 && refusal.starts_with('E')),
        "{reply}"
    );
    assert!(server.wait().unwrap().success());
}

#[test]
fn what_cannot_be_replayed_is_refused() {
    let cases = [
        ("--stdio -", 2, "give a file"),
        ("--stdio --tid 1 --elf symfs/opt/sample/walk pt.raw", 2, "no threads"),
        ("--stdio --tid 1 --symfs symfs pt-cpu.data", 2, "4100, 4200"),
        ("--stdio pt.raw", 1, "--elf"),
        ("--stdio pt-thread.data", 1, "--symfs"),
        ("--stdio --elf symfs/opt/sample/walk symfs/opt/sample/walk", 1, "no PSB"),
        ("--stdio ../locks/locks.data", 1, "no Intel PT or BTS"),
    ];
    for (arguments, code, advice) in cases {
        let Some(mut command) = replay(arguments) else { return };
        let ran = run(&mut command).exits(code);
        assert!(ran.stderr.contains(advice), "{arguments}: {}", ran.stderr);
    }
}
