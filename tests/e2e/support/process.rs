//! Child processes that cannot outlive their test, and ports for them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::wait_for;

/// A child process, killed when dropped.
pub struct Process(pub Child);

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        match command.spawn() {
            Ok(child) => Self(child),
            Err(error) => panic!(
                "cannot start {:?} ({error}); `scripts/setup test` installs what the tests need",
                command.get_program()
            ),
        }
    }

    /// Starts `command`, and adds what it writes to stderr to `log`.
    pub fn spawn_logged(command: &mut Command, log: &Arc<Mutex<String>>) -> Self {
        let mut process = Self::spawn(command.stdin(Stdio::null()).stderr(Stdio::piped()));
        let stderr = BufReader::new(process.0.stderr.take().unwrap());
        let log = Arc::clone(log);
        thread::spawn(move || {
            for line in stderr.split(b'\n').map_while(Result::ok) {
                let mut log = log.lock();
                log.push_str(&String::from_utf8_lossy(&line));
                log.push('\n');
            }
        });
        process
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its number may be another process's.
        assert_eq!(self.exited(), None, "the process has already ended");
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().unwrap()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process to exit", || self.exited())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs `command` to its end, which must come within the deadline.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let create = |name| File::create(dir.path().join(name)).unwrap();
        let read = |name| String::from_utf8_lossy(&fs::read(dir.path().join(name)).unwrap()).into();
        command.stdin(Stdio::null());
        command.stdout(create("stdout")).stderr(create("stderr"));
        Self { code: Process::spawn(command).wait().code(), stdout: read("stdout"), stderr: read("stderr") }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.text());
        self
    }

    /// Asserts that `part` was printed, on either stream.
    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        super::assert_has(&self.text(), part);
        self
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

/// A loopback port that stays one test's own while its server is stopped and started.
///
/// It lies below the range that the kernel hands out, and a lock keeps other tests off it, also
/// those in other processes.
pub struct Port {
    pub address: SocketAddr,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Self {
        let locks = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ports");
        fs::create_dir_all(&locks).unwrap();
        wait_for("a free port", || {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(12_000..32_000)));
            let lock = File::create(locks.join(address.port().to_string())).unwrap();
            lock.try_lock().ok()?;
            // Bound but never listening: a child being forked might hold a copy for a moment.
            let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None);
            let socket = socket.unwrap();
            socket.set_reuse_address(true).unwrap();
            socket.bind(&address.into()).ok()?;
            Some(Self { address, _lock: lock })
        })
    }

    pub fn number(&self) -> String {
        self.address.port().to_string()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn listen(&self) -> TcpListener {
        wait_for("the port", || TcpListener::bind(self.address).ok())
    }

    pub fn is_open(&self) -> bool {
        TcpStream::connect(self.address).is_ok()
    }
}

pub fn peak_rss_kib(pid: Pid) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}
