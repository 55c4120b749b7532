//! A small file system, for a guard to fill. It exists only in a mount namespace of its own.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use super::{Guard, Process, eventually};

pub struct Volume {
    _holder: Process,
    /// As the test reaches it.
    path: PathBuf,
}

impl Volume {
    /// Mounts one as `guard`'s `state_dir`, for every command of the guard returned.
    pub fn under(guard: Guard, mebibytes: usize) -> (Guard, Self) {
        let state = guard.path("state");
        fs::create_dir(&state).unwrap();
        let script = format!(
            "mount -t tmpfs -o size={mebibytes}m,mode=700 volume \"$0\" && touch \"$0/mounted\" && exec sleep 600"
        );
        let mut holder =
            Process::spawn(Command::new("unshare").args(["-rm", "sh", "-c", &script]).arg(&state));
        let pid = holder.0.id();
        let path = PathBuf::from(format!("/proc/{pid}/root{}", state.display()));
        eventually("the volume", || {
            assert_eq!(holder.exited(), None, "this test needs `unshare -rm`, and so user namespaces");
            path.join("mounted").exists()
        });
        let enter = format!("set -- nsenter -t {pid} -U -m --preserve-credentials env -C \"$PWD\" \"$@\"");
        (guard.prelude(&enter), Self { _holder: holder, path })
    }

    /// Takes every byte that is left, as another program might.
    pub fn fill(&self) {
        let mut file = File::options().create(true).append(true).open(self.path.join("filler")).unwrap();
        while file.write_all(&[1; 4096]).is_ok() {}
    }

    pub fn clear(&self) {
        fs::remove_file(self.path.join("filler")).unwrap();
    }
}
