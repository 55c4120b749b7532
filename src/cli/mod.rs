//! The command line: one file a command.

mod certificate;
mod check;
mod console;
mod deliveries;
mod doctor;
mod enrol;
mod health;
mod history;
mod idempotency;
mod init;
mod key;
mod notify;
mod output;
mod pause;
mod pin;
mod plugin;
mod reload;
mod routes;
mod run;
mod selftest;
mod send;
mod sender;
mod status;
mod store;
mod sync;
mod time;
mod verify;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};

use self::output::{Format, print};
use crate::config::{Config, InvalidConfig};
use crate::control::{self, StoreCommand};
use crate::webhook::keys;

const BAD_CONFIGURATION: u8 = 78;
const SYSTEM_CONFIG: &str = "/etc/hermes-guard/guard.toml";

/// The webhook and API edge for Hermes Agent.
#[derive(Parser)]
#[command(
    name = "hermes-guard",
    version,
    after_help = "Exit status: 0 success, 1 failure, 2 usage, 78 bad configuration."
)]
struct Cli {
    /// The configuration file. Default: guard.toml, or if there is none, /etc/hermes-guard/guard.toml
    #[arg(long, short, global = true, value_name = "FILE", env = "HERMES_GUARD_CONFIG")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a configuration for the Hermes on this machine
    Init(init::Args),
    /// Bring Hermes's new routes and secrets into the configuration
    Sync(sync::Args),
    /// Serve, in the foreground. TERM and INT drain; HUP reloads
    Run {
        /// Take over the running guard's sockets and store, while it finishes what it has in flight
        #[arg(long)]
        replace: bool,
    },
    /// Print each route's public URL
    Routes(Format),
    /// Show which sender each route with scheme = "auto" has taken, or clear that
    Pin(pin::Args),
    /// Let Asana or Notion deliver a route's secret, for a few minutes
    #[command(alias = "enroll")]
    Enrol(enrol::Args),
    /// Load all that `run` would, and report every error
    Check(Format),
    /// Look for faults in the guard's and Hermes's set-up, and give a fix for each
    Doctor(HomeArgs),
    /// Test the running guard from outside, before it takes real traffic
    Selftest(selftest::Args),
    /// Show the running guard's routes, recent outcomes, queues, runs and certificate
    Status(Format),
    /// List what happened to each request, refused ones too; show one's story, or verify it again
    History(history::Args),
    /// Serve a web page with the history, the queues and the routes, and print its URL
    Console(console::Args),
    /// Try the notifications that [notify] sets up
    Notify(notify::Args),
    /// Sign a body as a route's sender would, send it, and print the answer
    Send(send::Args),
    /// Say whether a captured request's signature is good, and if not, why
    Verify(verify::Args),
    /// Look at deliveries and their runs; send again, stop or forget them
    #[command(subcommand)]
    Deliveries(deliveries::Command),
    /// Look at an API client's Idempotency-Key, or forget it so that its call can run again
    #[command(subcommand)]
    Idempotency(idempotency::Command),
    /// Hold queued events back from Hermes, until `resume`
    Pause(pause::PauseArgs),
    /// Send queued events to Hermes again
    Resume(pause::Args),
    /// Back the store up, or move it between SQLite and Redis
    #[command(subcommand)]
    Store(store::Command),
    /// Install the plugin by which the guard follows Hermes's agent runs
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Have the running guard load its configuration again, and report the result
    Reload(reload::Args),
    /// Exit 0 if the running guard's admin port answers: a container's health check
    Health,
    /// Print a new random key, for a secret or an API client
    Key,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

// For the commands that look into Hermes's home.
#[derive(clap::Args)]
pub(crate) struct HomeArgs {
    /// Hermes's home. Default: hermes.home, then $HERMES_HOME, then ~/.hermes
    #[arg(long, value_name = "DIR")]
    hermes_home: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub fn main() -> ExitCode {
    // Two providers are linked in, so rustls must be told which to use.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let Cli { config, command } = Cli::parse();
    let config = config.unwrap_or_else(|| command.default_config().into());
    command.run(&config).unwrap_or_else(|error| {
        for line in format!("{error:#}").lines() {
            eprintln!("error: {}", output::printable(line));
        }
        if error.is::<InvalidConfig>() { BAD_CONFIGURATION.into() } else { ExitCode::FAILURE }
    })
}

impl Command {
    fn default_config(&self) -> &'static Path {
        let [local, system] = ["guard.toml", SYSTEM_CONFIG].map(Path::new);
        // A system file that this user may not look at is still the one that is meant.
        let is_system = !local.exists() && system.try_exists().unwrap_or(true);
        if is_system && !matches!(self, Self::Init(_)) { system } else { local }
    }

    fn run(self, file: &Path) -> anyhow::Result<ExitCode> {
        match self {
            Self::Check(format) => return Ok(check::run(file, format)),
            Self::Send(args) => return send::run(file, &args),
            Self::Verify(args) => return verify::run(file, &args),
            Self::Doctor(args) => return doctor::run(file, &args),
            Self::Selftest(args) => return selftest::run(file, &args),
            Self::Deliveries(command) => return deliveries::run(file, command),
            Self::Plugin(command) => return plugin::run(file, &command),
            Self::History(args) => return history::run(file, args),
            Self::Reload(args) => return reload::run(file, &args),
            Self::Console(args) => console::run(file, &args)?,
            Self::Notify(_) => notify::run(file)?,
            Self::Idempotency(command) => idempotency::run(file, command)?,
            Self::Store(command) => store::run(file, command)?,
            Self::Init(args) => init::run(file, &args)?,
            Self::Sync(args) => sync::run(file, &args)?,
            Self::Routes(format) => routes::run(file, format)?,
            Self::Pin(args) => pin::run(file, args)?,
            Self::Enrol(args) => enrol::run(file, &args)?,
            Self::Status(format) => status::run(file, format)?,
            Self::Run { replace } => run::run(file, replace)?,
            Self::Pause(args) => pause::pause(file, &args)?,
            Self::Resume(args) => pause::resume(file, &args)?,
            Self::Health => health::run(file)?,
            Self::Key => print(key::generate()?),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "hermes-guard", &mut script);
                output::print_bytes(&script);
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The configuration as the guard serves it. Where its store is out of reach, it has learned nothing.
fn load_config(file: &Path) -> Result<Config, InvalidConfig> {
    let config = Config::load(file)?;
    keys::load_saved(&config);
    if !config.learns() {
        return Ok(config);
    }
    let learned = control::run_store_command(file, StoreCommand::Learned);
    Ok(config.with_learned(&learned.unwrap_or_default(), None))
}

/// `-` is standard input.
fn read_body(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    let read = if path == "-" {
        std::io::stdin().read_to_end(&mut body)
    } else {
        std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut body))
    };
    read.map(|_| body).with_context(|| format!("cannot read {}", path.display()))
}
