//! The shipped systemd units.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::deploy::{between, read};
use crate::support::*;

const UNIT: &str = "conf/systemd/hermes-guard.service";

#[test]
fn systemd_finds_no_fault_in_the_units_and_rates_them_well_confined() {
    let dir = tempfile::tempdir().unwrap();
    let install = |unit: fs::DirEntry| {
        let text = fs::read_to_string(unit.path()).unwrap();
        let path = dir.path().join(unit.file_name());
        fs::write(&path, text.replace("/usr/local/bin/hermes-guard", env!("CARGO_BIN_EXE_hermes-guard")))
            .unwrap();
        path
    };
    let units = Vec::from_iter(fs::read_dir(project("conf/systemd")).unwrap().flatten().map(install));

    assert_eq!(Output::of(Command::new("systemd-analyze").arg("verify").args(units)).exits(0).text(), "");
    for (unit, threshold) in [("hermes-guard.service", "20"), ("hermes-guard-sync.service", "30")] {
        let arguments = ["security", "--offline=true", "--threshold", threshold];
        Output::of(Command::new("systemd-analyze").args(arguments).arg(dir.path().join(unit))).exits(0);
    }
}

#[test]
fn the_units_commands_notify_reload_and_fail_as_it_expects() {
    let unit = read(UNIT);
    let setting = |key| between(&unit, key, "\n").next().unwrap();
    let arguments = |key| setting(key).split_once(' ').unwrap().1;
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(DEADLINE)).unwrap();
    let notification = || {
        let mut message = [0; 256];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };

    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "[routes.r]");
    let mut start = guard.command();
    start.arg(arguments("ExecStart=")).env("NOTIFY_SOCKET", &path).stderr(Stdio::null());
    let mut service = Process::spawn(&mut start);
    assert_eq!(notification(), "READY=1");
    guard.send(&v2("r", event(1))).is(202, "accepted");

    guard.cli(arguments("ExecReload=")).exits(0);
    guard.configure("[routes.r]\nrate = 'fast'");
    guard.cli(arguments("ExecReload=")).exits(78).says("rate");

    service.signal(Signal::TERM);
    assert_eq!(notification(), "STOPPING=1");
    assert_eq!(service.wait().code(), Some(0));
    guard.cli(arguments("ExecStart=")).exits(setting("RestartPreventExitStatus=").parse().unwrap());
}
