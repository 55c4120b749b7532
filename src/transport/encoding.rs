//! `Content-Encoding`. As in Hermes, the signature covers the inflated bytes.

use std::io::{self, BufRead, ErrorKind, Read};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

use super::Exchange;
use crate::outcome::{Outcome, Refusal};

/// Inflation lets other tasks run after this much output, or this much input. Input that is all
/// block headers makes no output, and costs the most.
const OUTPUT_STEP: usize = 64 << 10;
const INPUT_STEP: usize = 4 << 10;
/// The most steps whose output may be under a sixteenth of their input. No real compressor writes
/// such a step, so more of them mean padding that is there to waste CPU.
const MAX_EMPTY_STEPS: usize = 8;
/// The inflater's window and tables.
const INFLATER_COST: usize = 48 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    Identity,
    Gzip,
}

impl Encoding {
    pub(crate) fn of(headers: &HeaderMap, allow_gzip: bool) -> Result<Self, Refusal> {
        let listed = headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        let mut codings = listed
            .map(<[u8]>::trim_ascii)
            .filter(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"));
        let is_gzip =
            |coding: &[u8]| coding.eq_ignore_ascii_case(b"gzip") || coding.eq_ignore_ascii_case(b"x-gzip");
        match (codings.next(), codings.next()) {
            (None, _) => Ok(Self::Identity),
            (Some(coding), None) if is_gzip(coding) && allow_gzip => Ok(Self::Gzip),
            (Some(coding), None) if is_gzip(coding) => {
                Err(Outcome::UnsupportedEncoding.log_detail("gzip needs a route with gzip = true"))
            }
            _ => Err(Outcome::UnsupportedEncoding.into()),
        }
    }

    /// `limit` holds both before and after inflating.
    pub(crate) async fn read(self, exchange: &mut Exchange, limit: usize) -> Result<Bytes, Refusal> {
        let wire = exchange.body(limit).await?;
        match self {
            Self::Identity => Ok(wire),
            Self::Gzip => Box::pin(inflate(exchange, &wire, limit)).await,
        }
    }
}

async fn inflate(exchange: &mut Exchange, wire: &[u8], limit: usize) -> Result<Bytes, Refusal> {
    let mut decoder = MultiGzDecoder::new(Input { rest: wire, allowed: 0 });
    let mut body = Vec::new();
    let mut empty_steps = 0_usize;
    loop {
        let before = body.len();
        if before == body.capacity() {
            let growth = OUTPUT_STEP.max(before / 4);
            // One byte past the limit shows that the body is over it.
            let capacity = before.saturating_add(growth).min(limit.saturating_add(1));
            exchange.hold(INFLATER_COST.saturating_add(wire.len()).saturating_add(capacity))?;
            body.reserve_exact(capacity.saturating_sub(before));
        }
        let step = OUTPUT_STEP.min(body.capacity().saturating_sub(before));
        decoder.get_mut().allowed = INPUT_STEP;
        let result = decoder.by_ref().take(step as u64).read_to_end(&mut body);
        match result {
            _ if body.len() > limit => return Err(Outcome::TooLarge.log_detail("inflates past max_body")),
            Ok(read) if read < step => return Ok(body.into()),
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                if body.len().saturating_sub(before) < INPUT_STEP / 16 {
                    empty_steps = empty_steps.saturating_add(1);
                }
            }
            Err(_) => return Err(Outcome::BadRequest.public_message("The body is not valid gzip")),
        }
        if empty_steps > MAX_EMPTY_STEPS {
            return Err(
                Outcome::BadRequest.public_message("The body's gzip is padded with empty blocks or members")
            );
        }
        exchange.yield_now().await?;
    }
}

/// The compressed bytes. Reading gives `WouldBlock` once `allowed` is spent, which ends the step.
struct Input<'a> {
    rest: &'a [u8],
    allowed: usize,
}

impl BufRead for Input<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.allowed == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(self.rest.get(..self.allowed).unwrap_or(self.rest))
    }

    fn consume(&mut self, amount: usize) {
        self.rest.consume(amount);
        self.allowed = self.allowed.saturating_sub(amount);
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(buf)?;
        self.consume(read);
        Ok(read)
    }
}
