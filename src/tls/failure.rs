//! Why a handshake or a client certificate failed, in the few words that an operator can act on.

use std::io;

use rustls::AlertDescription::*;
use rustls::{CertificateError, Error, InvalidMessage};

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

/// In our words, since rustls's may quote the certificate.
pub(super) fn fault_of_client_certificate(error: Error) -> &'static str {
    use CertificateError as Fault;
    match error {
        Error::InvalidCertificate(Fault::UnknownIssuer | Fault::BadSignature) => {
            "the client certificate is not from client_ca, or came without its intermediates"
        }
        Error::InvalidCertificate(Fault::Expired | Fault::ExpiredContext { .. }) => {
            "the client certificate, or an intermediate, has expired"
        }
        Error::InvalidCertificate(Fault::NotValidYet | Fault::NotValidYetContext { .. }) => {
            "the client certificate, or an intermediate, is not valid yet"
        }
        Error::InvalidCertificate(Fault::InvalidPurpose | Fault::InvalidPurposeContext { .. }) => {
            "the client certificate is not for client authentication: its extended key usage lacks clientAuth"
        }
        _ => {
            "the client certificate cannot be used: it must be X.509 v3, not a CA's own, signed with SHA-256 or better, and within its issuers' constraints"
        }
    }
}
