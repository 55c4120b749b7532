//! `Content-Encoding`. As in Hermes, the signature covers the inflated bytes.

use std::io::Read;

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

use super::Exchange;
use crate::outcome::{Outcome, Refusal};

/// Inflation goes by this much, so that memory is claimed as it is used and others get a turn.
const STEP: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Identity,
    Gzip,
}

impl Encoding {
    pub fn of(headers: &HeaderMap, allow_gzip: bool) -> Result<Self, Refusal> {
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
                Err(Outcome::UnsupportedEncoding.because("gzip needs a route with gzip = true"))
            }
            _ => Err(Outcome::UnsupportedEncoding.into()),
        }
    }

    /// `limit` holds both before and after inflating.
    pub async fn read(self, exchange: &mut Exchange, limit: usize) -> Result<Bytes, Refusal> {
        let wire = exchange.body(limit).await?;
        if self == Self::Identity {
            return Ok(wire);
        }
        let (mut decoder, mut body) = (MultiGzDecoder::new(&*wire), Vec::new());
        loop {
            exchange.hold(STEP)?;
            body.reserve_exact(STEP);
            let read = decoder.by_ref().take(STEP as u64).read_to_end(&mut body);
            let read = read.map_err(|_| Outcome::BadRequest.saying("The body is not valid gzip"))?;
            if body.len() > limit {
                return Err(Outcome::TooLarge.because("inflates past max_body"));
            }
            if read < STEP {
                return Ok(body.into());
            }
            tokio::task::yield_now().await;
        }
    }
}
