//! Why a handshake failed, in the few words that an operator can act on.

use std::io;

use rustls::AlertDescription::*;
use rustls::{Error, InvalidMessage};

use crate::outcome::TlsFailure;

pub(crate) fn failure_of(error: io::Error) -> TlsFailure {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
        None => TlsFailure::Closed,
        Some(Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        )) => TlsFailure::NotTls,
        Some(Error::AlertReceived(
            BadCertificate
            | UnknownCA
            | CertificateUnknown
            | CertificateExpired
            | CertificateRevoked
            | UnsupportedCertificate,
        )) => TlsFailure::CertificateRejected,
        Some(
            Error::PeerIncompatible(_)
            | Error::NoApplicationProtocol
            | Error::AlertReceived(ProtocolVersion | HandshakeFailure | InsufficientSecurity),
        ) => TlsFailure::Incompatible,
        Some(_) => TlsFailure::Other,
    }
}
