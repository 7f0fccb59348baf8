//! The settings of an HTTPS client: whom it trusts, and its own certificate.

use std::io;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

pub struct Tls {
    provider: Arc<CryptoProvider>,
    roots: RootCerts,
    identity: Option<ClientCert>,
}

impl Tls {
    /// It trusts the authorities that Mozilla does.
    pub fn new() -> io::Result<Self> {
        Ok(Self { provider: Arc::new(tenure_sys::crypto::provider()?), roots: RootCerts::WebPki, identity: None })
    }

    pub fn trust_only(&mut self, pem: &str) -> io::Result<()> {
        self.roots = RootCerts::new_with_certs(&certificates(pem)?);
        Ok(())
    }

    pub fn present(&mut self, chain_pem: &str, key_pem: &str) -> io::Result<()> {
        let chain = certificates(chain_pem)?;
        let key = PrivateKey::from_pem(key_pem.as_bytes())
            .map_err(|_| io::Error::other("no private key was found in PEM form, without a password"))?;
        // ureq would panic on a key that does not fit.
        let raw_key = PrivateKeyDer::try_from(key.der().to_vec()).map_err(io::Error::other)?;
        let raw_chain = chain.iter().map(|certificate| certificate.der().to_vec().into()).collect();
        CertifiedKey::from_der(raw_chain, raw_key, &self.provider)
            .map_err(|why| io::Error::other(format!("the key can't be used with that certificate ({why})")))?;
        self.identity = Some(ClientCert::new_with_certs(&chain, key));
        Ok(())
    }

    pub(super) fn config(&self) -> TlsConfig {
        TlsConfig::builder()
            .unversioned_rustls_crypto_provider(self.provider.clone())
            .root_certs(self.roots.clone())
            .client_cert(self.identity.clone())
            .build()
    }
}

fn certificates(pem: &str) -> io::Result<Vec<Certificate<'static>>> {
    let mut found = Vec::new();
    for item in parse_pem(pem.as_bytes()) {
        if let PemItem::Certificate(certificate) = item.map_err(ureq::Error::into_io)? {
            found.push(certificate);
        }
    }
    if found.is_empty() { Err(io::Error::other("no certificate was found in PEM form")) } else { Ok(found) }
}
