//! A network link to a server, which a test can slow down or cut.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use super::Port;

pub struct Link {
    pub port: Port,
    is_cut: Arc<AtomicBool>,
}

impl Link {
    /// Each connection carries `bytes_per_second` in each direction.
    pub fn to(server: SocketAddr, bytes_per_second: f64) -> Self {
        let link = Self { port: Port::reserve(), is_cut: Arc::default() };
        let (listener, is_cut) = (link.port.listen(), Arc::downgrade(&link.is_cut));
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let (Some(is_cut), Ok(far)) = (is_cut.upgrade(), TcpStream::connect(server)) else { return };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to, is_cut) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), is_cut.clone());
                    thread::spawn(move || carry(from, to, &is_cut, bytes_per_second));
                }
            }
        });
        link
    }

    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, Relaxed);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, is_cut: &AtomicBool, bytes_per_second: f64) {
    to.set_nodelay(true).unwrap();
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        thread::sleep(Duration::from_secs_f64(length as f64 / bytes_per_second));
        if is_cut.load(Relaxed) || to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = [from, to].map(|stream| stream.shutdown(Shutdown::Both));
}
