//! TLS, with libpq's meanings for `sslmode`.

use super::{Endpoint, SslMode};
use crate::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme};
use std::sync::Arc;

pub(super) fn client(address: &Endpoint) -> Result<ClientConnection> {
    let provider = aws_lc_rs::default_provider();
    let trusted = match &address.root_certificates {
        Some(path) => Some(CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| {
            Error::setup(format!("cannot read {}: {error}", path.display()), "point sslrootcert at a PEM file")
        })?),
        None if address.ssl_mode >= SslMode::VerifyCa => Some(rustls_native_certs::load_native_certs().certs),
        None => None,
    };
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { trusted, checks_name: address.ssl_mode == SslMode::VerifyFull, algorithms };
    let config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(refused)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    ClientConnection::new(Arc::new(config), ServerName::try_from(address.host.clone()).map_err(refused)?)
        .map_err(refused)
}

pub(super) fn refused(error: impl std::fmt::Display) -> Error {
    Error::setup(
        format!("TLS failed: {error}"),
        "give the certificate of the server's authority as ?sslrootcert=FILE, and a host name that the server's \
         certificate lists",
    )
}

#[derive(Debug)]
struct Verifier {
    /// `None` encrypts without checking who answers.
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(trusted) = &self.trusted {
            let parsed = ParsedCertificate::try_from(certificate)?;
            // A self-signed certificate that the user named is trusted as it is.
            if !trusted.contains(certificate) {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(trusted.iter().cloned());
                verify_server_cert_signed_by_trust_anchor(&parsed, &roots, intermediates, now, self.algorithms.all)?;
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
