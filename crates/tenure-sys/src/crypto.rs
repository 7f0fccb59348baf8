//! The cryptography for TLS. Graviola needs no C compiler for each target, but it runs only on some processors.

use std::io;

use rustls::crypto::CryptoProvider;

/// Graviola would panic on a processor that lacks one of these instructions.
pub fn provider() -> io::Result<CryptoProvider> {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        if has!("aes") && has!("pclmulqdq") && has!("avx2") && has!("adx") && has!("bmi1") && has!("bmi2") {
            return Ok(rustls_graviola::default_provider());
        }
    }
    #[cfg(target_arch = "aarch64")]
    {
        use std::arch::is_aarch64_feature_detected as has;
        if has!("aes") && has!("pmull") && has!("sha2") {
            return Ok(rustls_graviola::default_provider());
        }
    }
    Err(io::Error::other("TLS needs an x86-64 processor with AVX2 and ADX, or an AArch64 one with AES and SHA-2"))
}
